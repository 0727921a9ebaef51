"""What is kept for each user: hashing, updating, and the stored record.

What is imported here is what the service may use.
"""

from sketchcf.sketch.files import replacing
from sketchcf.sketch.grouping import Batch
from sketchcf.sketch.hashing import differences, fingerprint
from sketchcf.sketch.records import FormatError, NewerFormatError, check_seal, largest_record, sealed, user_of
from sketchcf.sketch.sketcher import KEY_BYTES, SLICE, Change, Fetch, fetch_nothing
from sketchcf.sketch.sketches import Rules
from sketchcf.sketch.window import Window
