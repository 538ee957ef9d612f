"""Where we reach into kafka-python's clients. None of this is public, so its version is pinned."""

from typing import Any

from kafka import errors


def join_group(consumer: Any) -> None:
    """Return at once, or after taking part in a rebalance.

    The public `poll` would fetch too, and discards a join that ends between two of its calls.
    """
    consumer._coordinator.poll()


def survive_dead_coordinators(producer: Any) -> None:
    """The sender retries a request when `await_ready` returns False, but drops it when that
    raises, as it does for a dead broker. The transaction would then wait for ever."""
    client = producer._sender._client
    stock = client.await_ready

    def await_ready(node_id: Any, timeout_ms: int) -> bool:
        try:
            return bool(stock(node_id, timeout_ms))
        except errors.KafkaConnectionError:
            client.poll(timeout_ms=producer.config["retry_backoff_ms"])
            return False

    client.await_ready = await_ready


def abandon(producer: Any) -> None:
    """`close` flushes first, and leaves the producer running if that fails."""
    producer._unregister_cleanup()
    producer._sender.force_close()
    producer._closed = True
