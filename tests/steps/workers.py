"""Workers without Kafka, for driving the match step by hand."""

import json
from collections import defaultdict
from contextlib import suppress

import numpy as np
import pytest

from sketchcf import SearchSettings, SketchSettings
from sketchcf.events.checks import RATE, check
from sketchcf.events.id_column import IdColumn
from sketchcf.events.times import NEVER, SECOND
from sketchcf.population import Population
from sketchcf.population.population import SPARE_IDS
from sketchcf.results import ShardUnavailable
from sketchcf.shards import Everyone, Holder, Shards
from sketchcf.sketch.grouping import Batch
from sketchcf.sketch.records import user_of
from stream.steps.match import Matcher
from stream.steps.partitioning import Sharding, partitions_of

PARTITIONS = 3


class Worker:
    """It has its own shard's sketches at once, and follows the others' only in its rounds."""

    def __init__(self, cluster, shard=0, shards=1):
        self.cluster, self.sharding = cluster, Sharding(PARTITIONS, shards, shard)
        self.population = Population(cluster.sketch, cluster.search, **cluster.limits)
        self.holder = Holder(self.population, self.fetch)
        self.shards = (
            Shards(self.holder, shard, shards, self.sharding.shard_of, cluster.ask) if shards > 1 else None
        )
        self.everyone = Everyone(self.population, self.shards, cluster.limits.get("spare_ids", SPARE_IDS))
        self.matcher = Matcher(self.everyone, cluster.lists, PARTITIONS, lambda: list(self.unfollowed()))
        self.records, self.adopted_at, self.followed_before = {}, 0, 0

    def fetch(self, keys):
        return [self.records.get(key) for key in keys]

    def is_own(self, key):
        return self.cluster.partitions[key] in self.sharding.kept

    def follow(self, records, now):
        if records := {key: record for key, record in records.items() if self.is_own(key)}:
            change = self.population.sketcher.read(records, self.fetch)
            self.records.update(records)
            self.matcher.note(self.population.load(change), now)

    def unfollowed(self, before=np.inf):
        later = [records for at, records in self.cluster.sketches if self.followed_before <= at < before]
        return {key: it for records in later for key, it in records.items() if not self.is_own(key)}

    def follow_foreign(self, now, lag):
        """With a lag, the answers are ahead of the changes that have been followed."""
        before = max(self.followed_before, now - lag)
        records = self.unfollowed(before)
        if records and self.matcher.can_skip_foreign(len(records)):
            self.matcher.skip_foreign(self.followed_before)
        elif records and self.matcher.is_resuming:
            return
        elif records:
            self.matcher.note_foreign(records, self.followed_before)  # the time that a mark must not pass
        self.followed_before = before


class Cluster:
    """Three partitions, and two workers a shard, with lists in place of topics, and a clock that steps."""

    def __init__(self, lists, search=None, limits=None, shards=1, **sketch):
        self.limits = limits or {}
        self.lists, self.sketch, self.search = lists, SketchSettings(**sketch), SearchSettings(**search or {})
        self.now, self.searched = 1.0, 0
        self.sketches, self.output = [], []  # (time, records) and (key, value)
        self.partitions = {}  # by key
        self.answers_left = np.inf  # until the other shards fall silent
        self.whole = Worker(self)  # it writes the sketches, and keeps no list
        self.marks = {}
        self.reshard(shards)

    def reshard(self, shards):
        self.shards, self.owners = shards, {}
        self.workers = [self._restored(number) for number in range(2 * shards)]
        for partition in range(PARTITIONS):
            self.hand_over(partition, 0)

    def ask(self, questions):
        self.answers_left -= 1
        if self.answers_left < 0:
            raise ShardUnavailable
        return [
            Shards.reply(self.workers[2 * shard + int(self.now) % 2].holder, it) for shard, it in questions
        ]

    def send(self, op, users, items=None, ratings=None):
        self.now += 1
        whole, count = self.whole, len(users)
        times = int(self.now) * SECOND + np.arange(count)
        events, _ = check(users, items, ratings, times / SECOND, np.full(count, op, np.uint8), received=times)
        keys = whole.population.sketcher.keys_of(events.users.to_bytes())
        self.partitions |= zip(keys, partitions_of(events.users, PARTITIONS).tolist(), strict=True)
        self._write(whole.population.sketcher.apply(Batch(events), whole.fetch))

    def rate(self, users, items, ratings=None):
        self.send(RATE, users, items, np.ones(len(users)) if ratings is None else ratings)

    def expire(self, horizon):
        self.now += 1
        first = self.whole
        keys = [key for key, record in first.records.items() if record]
        self._write(first.population.sketcher.expire(keys, first.fetch, max(NEVER, int(horizon * SECOND))))

    def _write(self, changes):
        for records in [change.records for change in changes if change.records]:
            self.sketches.append((self.now, records))
            for worker in self.whole, *self.workers:
                worker.follow(records, self.now)

    def hand_over(self, partition, replica, resume=True, meanwhile=False):
        self.now += 1
        owner = 2 * (partition * self.shards // PARTITIONS) + replica
        if partition in self.owners:
            self.workers[self.owners.pop(partition)].matcher.release([partition])
        matcher = self.workers[owner].matcher
        own = [(key, value) for at, key, value in self.output if at == partition]
        for first in range(0, len(own), 97):
            matcher.remember(dict(own[first : first + 97]))
        if meanwhile:  # the other partitions go on while one is read back
            self.round()
        changed = None
        if resume and partition in self.marks:
            later = [records for at, records in self.sketches if at >= self.marks[partition]]
            worker = self.workers[owner]
            own = [record for records in later for key, record in records.items() if worker.is_own(key)]
            changed = IdColumn.of_bytes(list(map(user_of, own)))
            worker.followed_before = min(worker.followed_before, self.marks[partition])
        matcher.adopt([partition], self.now, changed)
        self.owners[partition], self.workers[owner].adopted_at = owner, self.now

    def restart(self, number, lists=None):
        self.lists = lists or self.lists
        number %= len(self.workers)
        self.workers[number] = self._restored(number)
        own = [partition for partition, owner in self.owners.items() if owner == number]
        self.owners = {partition: owner for partition, owner in self.owners.items() if owner != number}
        for partition in own:
            self.hand_over(partition, number % 2, resume=lists is None)

    def _restored(self, number):
        worker = Worker(self, number // 2, self.shards)
        for _, records in self.sketches:
            worker.follow(records, self.now)
        worker.followed_before = self.now + 0.5
        return worker

    def round(self, searches=1000, commit=True, lag=0, answers=np.inf):
        """Returns the users who got a record."""
        self.now += 1
        before = len(self.output)
        for number, worker in enumerate(self.workers):
            worker.follow_foreign(self.now, lag)
            updates, self.answers_left = [], answers
            with suppress(ShardUnavailable):
                for update in worker.matcher.round(searches, self.now):
                    updates.append(update)
            self.answers_left = np.inf
            for update in updates if commit else []:
                assert all(self.owners.get(it) == number for it in update.partitions.tolist())
                self.output += zip(update.partitions.tolist(), *update.records[1:3], strict=True)
                self.searched += int(update.ranked.searched.sum())
                worker.matcher.commit(update, self.now)
            mark = min(self.now, worker.matcher.current_before(), worker.followed_before)
            if mark > worker.adopted_at:  # what is noted at adoption stands for changes since the old mark
                self.marks |= {it: mark for it, owner in self.owners.items() if owner == number}
        return [self.user_of(key) for _, key, _ in self.output[before:]]

    def settle(self):
        published = self.round()
        while not all(worker.matcher.is_settled and not worker.unfollowed() for worker in self.workers):
            published += self.round()
        return published

    def user_of(self, key):
        return json.loads(key)["user"] if self.lists.output_form == "pairs" else key.decode()

    def published(self):
        """For each user, their neighbors' records by neighbor."""
        lists = defaultdict(dict)
        for key, value in {key: value for _, key, value in self.output}.items():
            if value and self.lists.output_form == "pairs":
                pair = json.loads(value)
                assert json.loads(key) == {"user": pair["user"], "neighbor": pair["neighbor"]}
                lists[pair["user"]][pair["neighbor"]] = pair
            elif value:
                lists[key.decode()] = {it["user"]: it for it in json.loads(value)["neighbors"]}
        return lists

    def check(self):
        """Every list against all pairs, but for who is tied for last."""
        everyone, published, n = self.whole.population, self.published(), self.lists.neighbors
        members = everyone.members()
        names = everyone.users.ids.take(members).to_text()
        pairs = everyone.compare(members, np.tile(members, (len(members), 1)))
        scores = pairs["jaccard"] * ~np.eye(len(members), dtype=bool)
        chosen = None
        if self.lists.rank_by != "jaccard" or self.search.search == "lsh":
            chosen = everyone.neighbors(members, n, self.lists.rank_by)  # the index contract checks these
        assert published.keys() <= set(names)
        for partition, key, _ in self.output[-50:]:
            assert partitions_of(IdColumn.of_list([self.user_of(key)]), PARTITIONS) == [partition]
        for row, name in enumerate(names):
            columns = [names.index(neighbor) for neighbor in published.get(name, {})]
            best = np.sort(scores[row])[::-1][:n] if chosen is None else chosen["jaccard"][row]
            assert sorted(scores[row, columns]) == sorted(best[best > 0])
            for column, record in zip(columns, published.get(name, {}).values(), strict=True):
                for field in "jaccard", "kendall", "spearman":
                    told = np.nan if record[field] is None else record[field]
                    allowed = max(self.lists.min_change, 5.1e-7)
                    assert told == pytest.approx(pairs[field][row, column], abs=allowed, nan_ok=True)
