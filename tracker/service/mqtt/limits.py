"""What a broker allows one connection, and what users lose by it."""

from dataclasses import dataclass, replace
from typing import Any, Self

SEND_WINDOW = 2000
SESSION_EXPIRY = 30 * 86400


@dataclass(frozen=True)
class BrokerLimits:
    """MQTT 5 states these as a connection is made. With 3.1.1, the first two are found by trial."""

    qos: int = 2
    retain: bool = True
    wildcards: bool = True
    send_window: int = SEND_WINDOW
    largest_packet: int = 2**28 - 1
    session_expiry: int = SESSION_EXPIRY

    def with_connack(self, properties: Any) -> Self:
        """Narrowed by the properties of a CONNACK. Its keep-alive is paho's to honour."""
        return replace(
            self,
            qos=min(self.qos, getattr(properties, "MaximumQoS", 2)),
            retain=self.retain and bool(getattr(properties, "RetainAvailable", True)),
            wildcards=bool(getattr(properties, "WildcardSubscriptionAvailable", True)),
            send_window=min(SEND_WINDOW, getattr(properties, "ReceiveMaximum", SEND_WINDOW)),
            largest_packet=getattr(properties, "MaximumPacketSize", self.largest_packet),
            session_expiry=getattr(properties, "SessionExpiryInterval", SESSION_EXPIRY),
        )

    def lost_in_publishing(self) -> dict[str, str]:
        """A sentence for each limit that costs subscribers something."""
        losses = {}
        if not self.retain:
            losses["retain"] = (
                "the broker keeps no retained messages, so a subscriber that connects later has no "
                "posterior, scores or status until the next one, and Home Assistant no announcements; "
                "in Mosquitto, set retain_available true"
            )
        if not self.qos:
            losses["publish_qos"] = (
                "the broker takes nothing at QoS 1, so events go at QoS 0: it cannot tell of a refusal, "
                "and a subscriber misses those that come while it is away; in Mosquitto, raise max_qos"
            )
        return losses

    def lost_in_reading(self, at_qos_0: list[str], *, sure_of_ids: bool) -> dict[str, str]:
        """The same for a persistent session, some of whose filters may have been granted only QoS 0."""
        losses = {}
        if at_qos_0:
            losses["subscribe_qos"] = (
                f"the broker delivers {', '.join(at_qos_0)} only at QoS 0, so messages are lost while the "
                "tracker is down or out of reach, in a crash, and when the broker sheds load; "
                "in Mosquitto, raise max_qos"
            )
        elif not sure_of_ids:
            losses["packet_ids"] = (
                "the tracker could not make sure of the broker's packet ids, so a crash may double or lose "
                "readings that have neither `ts` nor `id`; let it read and write below its status topic"
            )
        if self.session_expiry < SESSION_EXPIRY:
            losses["session_expiry"] = (
                f"the broker keeps the tracker's session for only {_span(self.session_expiry)}, so a longer "
                "outage loses all its messages; in RabbitMQ, raise mqtt.max_session_expiry_interval_seconds"
            )
        return losses


def _span(seconds: int) -> str:
    return f"{seconds / 3600:g} h" if seconds >= 3600 else f"{seconds} s"
