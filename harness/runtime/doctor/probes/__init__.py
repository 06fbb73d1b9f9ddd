"""Each probe yields facts about one part of the machine."""
