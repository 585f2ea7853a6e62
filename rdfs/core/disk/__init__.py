"""Files that survive a kill: atomic writes, journals, locks and finished steps."""
