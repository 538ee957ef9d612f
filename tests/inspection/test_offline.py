from prmonitor.config.schema import Config
from prmonitor.inspection.check.notes import Finding
from prmonitor.inspection.check.offline import config_notes
from tests.support.kafka_tap import monitor


def test_options_without_effect_are_named():
    options = {"max_poll_records": 10, "client_id": "me"}
    config = Config.model_validate(
        {"kafka": {"options": options}, "monitors": {"m": monitor("p", "l")}}
    )
    _, finding = config_notes(config)
    assert finding == Finding(
        "warning", ("kafka", "options", "max_poll_records"), "has no effect on prmonitor"
    )
