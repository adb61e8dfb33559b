"""The top level of the settings file, and the topic names that follow from it."""

from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from processor.keys import Keys, NonNegative, Positive, TopicName
from processor.settings.stream import StreamSettings
from producers.connection import Connection
from producers.errors import DriftlineError

Name = Annotated[TopicName, Field(max_length=100)]


class Settings(Keys):
    """One Driftline application: a consumer group and the streams it learns from."""

    name: Name = "driftline"
    kafka: Connection = Connection()
    streams: dict[Name, StreamSettings] = Field(default_factory=dict)

    commit_interval: NonNegative = 0.1
    worker_name: Name | None = None
    session_timeout: Positive = 6.0
    transaction_timeout: Positive = 10.0

    @property
    def metrics_topic(self) -> str:
        return f"{self.name}.metrics"

    @property
    def predictions_topic(self) -> str:
        return f"{self.name}.predictions"

    @property
    def dead_letters_topic(self) -> str:
        return f"{self.name}.dead-letters"

    def state_topic(self, stream: str) -> str:
        return f"{self.name}.{stream}.state"

    def repartition_topic(self, stream: str) -> str:
        return f"{self.name}.{stream}.repartition"

    def stream(self, name: str) -> StreamSettings:
        if name not in self.streams:
            known = ", ".join(self.streams)
            raise DriftlineError(f"the settings have no stream {name!r}; they have {known}")
        return self.streams[name]

    def only(self, name: str) -> Self:
        """These settings with one of their streams."""
        return self.model_copy(update={"streams": {name: self.stream(name)}})

    @field_validator("streams")
    @classmethod
    def _default_topics(cls, streams: dict[str, StreamSettings]) -> dict[str, StreamSettings]:
        return {
            name: stream.model_copy(update={"topic": stream.topic or name})
            for name, stream in streams.items()
        }

    @model_validator(mode="after")
    def _refuse_loops(self) -> Self:
        own = {self.metrics_topic, self.predictions_topic, self.dead_letters_topic}
        own |= {self.state_topic(name) for name in self.streams}
        own |= {self.repartition_topic(name) for name in self.streams}
        for name, stream in self.streams.items():
            if stream.topic in own:
                raise ValueError(
                    f"stream {name!r} reads {stream.topic!r}, which this application writes; "
                    "to learn from it, run a second application under another `name`"
                )
        return self
