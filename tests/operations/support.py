"""Commands run in this process, which saves a second each, on a deployment with a config file."""

import json

from click.testing import CliRunner

from stream.cli import sketchcf
from tests.support.pipeline import Pipeline, wait_until


def run(*arguments, given=None):
    return CliRunner().invoke(
        sketchcf, list(map(str, arguments)), input=given, standalone_mode=False, catch_exceptions=False
    )


def review(user, item, stars=4, **more):
    """A record that only the options in `Shop` can read."""
    return {"actor": {"id": user}, "sku": item, "stars": stars, **more}


class Shop(Pipeline):
    """Its workers read nested fields."""

    def __init__(self, brokers, directory, **options):
        super().__init__(brokers, directory, input_partitions=2)
        self.config = directory / f"{self.name}.toml"
        names = {"brokers": brokers, "input": self.input, "output": self.output, "name": self.name}
        fields = {"user-field": "actor.id", "item-field": "sku", "rating-field": "stars"}
        options = names | fields | {"partitions": 3, "min-interval": "0s", "api-port": 0} | options
        self.config.write_text("".join(f"{key} = {json.dumps(it)}\n" for key, it in options.items()))

    def start(self, *options, **more):
        return super().start("--config", self.config, *options, **more)

    def run(self, command, *arguments, given=None):
        return run(command, "--config", self.config, *arguments, given=given)

    def ask(self, command, *arguments, given=None):
        return json.loads(self.run(command, "--json", *arguments, given=given).stdout)

    def caught_up(self):
        """The status, once all input is applied."""

        def status():
            found = self.ask("status")
            owned = sum(it["partitions"] for it in found["workers"]) == found["settings"]["partitions"]
            return owned and not any(it["unread"] for it in found["backlog"]) and found

        for worker in self.workers:
            if worker.running:
                worker.wait_ready()
        return wait_until(status, lambda: self.run("status").stdout, 60, 0.1)
