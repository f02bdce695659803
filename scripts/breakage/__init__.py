"""The parts of scripts/break."""
