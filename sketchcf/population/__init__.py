"""Who is stored, with the index and the totals for each item.

What is imported here is what the service may use.
"""

from sketchcf.index.bands import check_bands
from sketchcf.population.population import POOL, Population
from sketchcf.population.sketching import is_ample, sketch_batch
from sketchcf.population.slicing import paced
from sketchcf.similarity.estimates import ESTIMATE, NOBODY, no_estimates, shrunk
from sketchcf.similarity.listing import DECIMALS, Names, as_pairs
