"""What a cluster's source says about itself: its platform, and what it could not see."""

from collections.abc import Iterable, Set
from functools import partial

from placement_sched.model import fields
from placement_sched.model.fields import NOTHING
from placement_sched.model.rule import Rule
from placement_sched.model.schema import Parsed, field
from placement_sched.model.value import LabelsField, NamesField, Value, one_of


class Platform(Value, noun="platform"):
    """The product that runs the cluster. `name` is that of its driver.

    `facts` are for that platform's own plugins, such as how its HA manager is set up. `rules` are
    those that its own manager keeps, which knows nothing of the cluster's other rules. With
    `counts_stopped` a stopped resource keeps its room there, whatever the option `count_stopped`.
    """

    name: str = field(fields.name, kw_only=False)
    facts: LabelsField = field(fields.labels, default=NOTHING, kw_only=False)
    rules: Parsed[tuple[Rule, ...], Iterable[Rule]] = field(
        partial(fields.each, one_of(Rule)), default=()
    )
    counts_stopped: bool = field(fields.boolean, default=False)


class Gap(Value, noun="gap", key="text"):
    """Something that the source could not see. It spoils only the answers that depend on it.

    `text` says what is hidden, and what would let us see it. `about` is one of:

    - `room`: what `hosts` hold, so nothing can be promised a place there;
    - `rules`: what binds `resources`, so no move of theirs can be vouched for;
    - `data`: where `resources` keep their data, so nobody knows if they outlive their host.

    A gap that names no hosts, or no resources, is about all of them.
    """

    text: str = field(fields.text, kw_only=False)
    about: str = field(fields.choice("room", "rules", "data"), default="room", kw_only=False)
    hosts: NamesField = field(fields.names, default=())
    resources: NamesField = field(fields.names, default=())

    def concerns(self, names: Set[str]) -> bool:
        """Whether it is about any of these hosts, if it is about room, or of these resources."""
        own = self.hosts if self.about == "room" else self.resources
        return not names.isdisjoint(own) if own else bool(names)
