"""Users split over shards: what shards ask each other, and the lists and queries made from the answers.

Nothing here knows how a message travels. What is imported here is what the service may use.
"""

from sketchcf.shards.asking import Send, Shards
from sketchcf.shards.everyone import FOREIGN, Best, Everyone, ForeignChanges, Renumber
from sketchcf.shards.queries import ShardedQueries
from sketchcf.shards.questions import Holder
