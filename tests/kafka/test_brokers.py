import signal
import threading
import time

from prmonitor.clock import Clock
from prmonitor.config.schema import KafkaConfig
from prmonitor.ingest.kafka.brokers import Brokers


def test_a_wait_ends_though_a_signal_is_handled_past_its_deadline():
    brokers, rescued = Brokers(KafkaConfig(), Clock()), []
    before = signal.signal(signal.SIGUSR1, lambda *_: time.sleep(0.4))
    interrupt = threading.Timer(0.1, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1])
    rescue = threading.Timer(3, brokers._answers.put, [lambda: rescued.append(True)])
    interrupt.start()
    rescue.start()
    try:
        brokers.wait(0.3)
    finally:
        rescue.cancel()
        interrupt.join()
        signal.signal(signal.SIGUSR1, before)
    assert not rescued
