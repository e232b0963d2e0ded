from tests.compatibility.surface import PARTS, record

record({part: set(facts()) for part, facts in PARTS.items()})
