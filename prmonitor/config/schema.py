"""The model of the config file."""

import pathlib
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import BaseModel, BeforeValidator, ByteSize, ConfigDict, PlainValidator, SecretStr

from prmonitor.config.values import Duration, Field, Path


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Scalar = bool | int | float | str | None
Scalars = Annotated[tuple[Scalar, ...], BeforeValidator(_listed)]
DurationSetting = Annotated[Duration, PlainValidator(Duration.parse)]
PathSetting = Annotated[Path, PlainValidator(Path.parse)]
FieldSetting = Annotated[Field, PlainValidator(Field.parse)]
IdSetting = Annotated[tuple[FieldSetting, ...], BeforeValidator(_listed)]
Metric = Literal["precision", "recall", "f_score", "average_precision", "flagged"]
METRICS: tuple[Metric, ...] = ("precision", "recall", "f_score", "average_precision", "flagged")


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, arbitrary_types_allowed=True)


class StreamConfig(Model):
    """What predictions and label sources have in common."""

    topic: str | None = None
    format: Literal["json", "avro", "protobuf", "json_schema"] = "json"
    id: IdSetting = (Field.parse("id"),)
    time: FieldSetting | None = None
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    time_format: str | None = None
    time_zone: str = "UTC"
    where: dict[PathSetting, Scalars] = {}
    each: PathSetting | None = None
    weight: FieldSetting | None = None


class PredictionsConfig(StreamConfig):
    score: FieldSetting | tuple[FieldSetting, ...] | dict[str, FieldSetting] = Field.parse("score")
    """With classes: one field that holds a list or a map, or a field for each class."""
    decision: FieldSetting | None = None
    """Instead of a score. Its values are read like those of the first label source."""


class LabelSource(StreamConfig):
    label: FieldSetting = Field.parse("label")
    value: Scalar = None
    positive: Scalars | None = None
    negative: Literal["other"] | Scalars | None = None
    ignore: Scalars = ()
    retract: dict[PathSetting, Scalars] = {}
    """An event that matches withdraws this source's label."""


class LabelsConfig(Model):
    """A single source may be written inline; `sources` then holds it."""

    wait: DurationSetting
    missing: Literal["unknown", "negative"]
    sources: tuple[LabelSource, ...]

    @pydantic.model_validator(mode="before")
    @classmethod
    def _inline_source(cls, data: Any) -> Any:
        if not isinstance(data, dict) or "sources" in data:
            return data
        own = {key: value for key, value in data.items() if key in cls.model_fields}
        return own | {"sources": [{k: v for k, v in data.items() if k not in own}]}


class Limit(Model):
    min: float | None = None
    max: float | None = None
    max_drop: float | None = None


class FScoreLimit(Limit):
    beta: float = 1.0


class Bound(Model):
    """One operating point and the box it must stay in. Loading fills in the first three."""

    name: str = ""
    threshold: float = float("nan")
    window: DurationSetting = Duration("", 0)
    precision: Limit | None = None
    recall: Limit | None = None
    f_score: FScoreLimit | None = None
    average_precision: Limit | None = None
    flagged: Limit | None = None
    severity: str = "warning"
    target: str | None = pydantic.Field(None, alias="class")
    """With classes: the one that is bounded. Without it, each class is."""
    per: str | None = None
    baseline: Literal["reference"] | DurationSetting = Duration.parse("7d")
    """What `max_drop` compares with: the monitor's reference file, or this trailing period."""
    estimated: bool = False
    false_alerts: float = 1.0
    rule: Literal["evidence", "plain"] = "evidence"
    view: Literal["live", "settled"] | None = None
    for_: DurationSetting = pydantic.Field(Duration("0s", 0), alias="for")
    min_labels: int = 1

    @property
    def limits(self) -> dict[Metric, Limit]:
        return {metric: limit for metric in METRICS if (limit := getattr(self, metric))}


class Reference(Model):
    """Files of past predictions and labels, read with the monitor's own field mapping."""

    predictions: pathlib.Path
    labels: pathlib.Path | None = None


class MonitorConfig(Model):
    """After loading, `thresholds`, `windows` and `segments` include what the bounds name."""

    predictions: PredictionsConfig = PredictionsConfig()
    labels: LabelsConfig
    classes: tuple[str, ...] = ()
    thresholds: tuple[float, ...] | dict[str, tuple[float, ...]]
    windows: tuple[DurationSetting, ...] = (Duration.parse("1h"),)
    segments: tuple[FieldSetting, ...] = ()
    """A segment field is named by its `text`."""
    max_segment_values: int = 50
    bounds: tuple[Bound, ...] = ()
    reference: Reference | None = None
    estimate: bool = False

    def thresholds_of(self, target: int) -> tuple[float, ...]:
        """Ascending, for the class with this index; 0 without classes."""
        listed = self.thresholds
        return tuple(sorted(listed[self.classes[target]] if isinstance(listed, dict) else listed))

    @pydantic.model_validator(mode="after")
    def _complete(self) -> Self:
        bounds = []
        for i, bound in enumerate(self.bounds):
            window = bound.window if bound.window.ms else self.windows[0]
            bounds.append(bound.model_copy(update={"name": bound.name or str(i), "window": window}))
        self.__dict__["bounds"] = tuple(bounds)
        self.__dict__["windows"] = tuple(dict.fromkeys([*self.windows, *(b.window for b in bounds)]))
        if isinstance(self.thresholds, tuple):
            self.__dict__["thresholds"] = tuple({*self.thresholds, *(b.threshold for b in bounds)})
        return self


class BasicAuth(Model):
    username: str
    password: SecretStr


class OAuth(Model):
    """OAUTHBEARER with the client credentials grant."""

    token_url: str
    client_id: str
    client_secret: SecretStr
    scope: str | None = None


class Endpoint(Model):
    """An HTTP service. A plain URL may stand for the whole mapping."""

    url: str
    basic_auth: BasicAuth | None = None
    token: SecretStr | None = None
    ca_file: pathlib.Path | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _plain_url(cls, data: Any) -> Any:
        return {"url": data} if isinstance(data, str) else data


class KafkaConfig(Model):
    brokers: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ("localhost:9092",)
    options: dict[str, Any] = pydantic.Field({}, repr=False)
    oauth: OAuth | None = None
    group: str | None = None
    """Offsets are also committed to this group, for lag tools. They are never read from it."""
    schema_registry: Endpoint | None = None


class Tls(Model):
    cert_file: pathlib.Path
    key_file: pathlib.Path


class WebConfig(Model):
    listen: str = "127.0.0.1:8990"
    tls: Tls | None = None
    basic_auth: BasicAuth | None = None


class StateConfig(Model):
    path: pathlib.Path = pathlib.Path("prmonitor-state")
    max_memory: ByteSize | None = None


class ClusterConfig(Model):
    name: str
    shards: int


class Config(Model):
    kafka: KafkaConfig = KafkaConfig()
    web: WebConfig = WebConfig()
    state: StateConfig = StateConfig()
    cluster: ClusterConfig | None = None
    alertmanagers: tuple[Endpoint, ...] = ()
    monitors: dict[str, MonitorConfig]
