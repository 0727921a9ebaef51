"""The peers' side of each job. These modules run in the peers' own environment."""
