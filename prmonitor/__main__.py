from prmonitor.cli.main import main

main()
