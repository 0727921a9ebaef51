"""Columns of IDs, ratings and times, and the checks on them.

What is imported here is what the service may use.
"""

from sketchcf.events.checks import CODES, ERASE, IN_ORDER, OP_BITS, OPS, RATE, UNDATED, Events, check
from sketchcf.events.columns import as_list, ids, is_blank, number, plain
from sketchcf.events.id_column import MAX_ID_BYTES, IdColumn, spell
from sketchcf.events.reasons import Reason
from sketchcf.events.showing import shown, with_value
from sketchcf.events.times import LATEST, NEVER, SECOND, TAGS, ReadingClock, timestamps
