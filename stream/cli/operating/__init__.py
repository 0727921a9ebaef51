"""The commands that look after a deployment. They learn all but its name from Kafka."""

from stream.cli.options import options_of
from stream.kafka.settings import TopicSettings

names_options = options_of(TopicSettings, "names", only=("name",))
