"""The exact search under k-hash: compare the query's signature with everyone's."""

from sketchcf.index import top_n
from sketchcf.index.base import Index
from sketchcf.index.top_n import Searches
from sketchcf.kernels.compiled import Array, kernel
from sketchcf.similarity.overlap import collision_share
from sketchcf.sketch.hashing import Items
from sketchcf.sketch.profiles import Profiles, ProfileTable, signature_of

# Signatures compared with every query before the next ones, so that they stay in the cache.
_BLOCK = 256


class PositionalIndex(Index):
    def __init__(self, table: ProfileTable, items: Items, members: Array) -> None:
        super().__init__(table, items)
        self._members = members

    @property
    def nbytes(self) -> int:
        return self._members.nbytes

    def _offer_candidates(self, searches: Searches) -> None:
        top_n.start_from_listed(searches, self._table.profiles)
        _scan(self._members, self._table.profiles, searches)


@kernel
def _scan(members: Array, profiles: Profiles, searches: Searches) -> None:
    for first in range(0, len(members), _BLOCK):
        for query in range(len(searches.rows)):
            head = searches.profiles.heads[searches.rows[query]]
            if not head.count:
                continue
            top_n.stamp(searches, query)
            signature = signature_of(searches.profiles, searches.rows[query])
            for user in members[first : first + _BLOCK]:
                score = collision_share(signature, signature_of(profiles, user))
                rank = top_n.rank(head, profiles.heads[user].priority)
                if score > 0 and top_n.is_wanted(searches, query, user, score, rank):
                    top_n.consider(searches, query, profiles, user)
