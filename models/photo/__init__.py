"""Photo detectors: modules that turn a whole photo into evidence, a score and a verdict."""
