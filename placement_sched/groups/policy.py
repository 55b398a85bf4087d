"""The base class of policies, and loading one from its spec."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar

from oslo_config import cfg

from placement_sched.exceptions import PluginError
from placement_sched.formats.data_file import read_data
from placement_sched.framework.plugin import Plugin
from placement_sched.groups.action import ACTIONS, Action, Binding
from placement_sched.groups.member import Member
from placement_sched.groups.result import Outcome
from placement_sched.groups.schema import Key, section
from placement_sched.model import fields
from placement_sched.model.fields import NOTHING, FieldError
from placement_sched.model.group import PolicyRecord, text_tree
from placement_sched.support import loader
from placement_sched.support.callbacks import finished
from placement_sched.support.textfile import StrPath
from placement_sched.support.wording import quoted

NAMESPACE = "placement_sched.policies"
_SENLIN = {"senlin.policy.loadbalance": "load_balance", "senlin.policy.deletion": "deletion"}
# Heat templates join the two, as in `senlin.policy.deletion-1.0`.
_TYPE_AND_VERSION = re.compile(r"(.+)-(\d+\.\d+)")
_SPEC = section(
    {
        "type": Key(lambda kind: kind if isinstance(kind, type) else fields.name(kind)),
        "version": Key(fields.name),
        "description": Key(fields.text),
        "properties": Key(text_tree, {}),
    }
)


class Policy(Plugin):
    """Takes part in a group's actions. Every hook is optional, and runs without the manager's lock.

    One policy may serve several groups, so what it knows of a group belongs in the `Binding`.
    """

    # The spec versions that it reads, oldest first.
    versions: ClassVar[Sequence[str]] = ("1.0",)
    # Lower runs first, both before and after.
    priority: ClassVar[int] = 500
    # Pairs of `before` or `after`, and an action's name.
    targets: ClassVar[Collection[tuple[str, str]]] = ()
    schema: ClassVar[Mapping[str, Key]] = NOTHING

    # Set by `load_policy`.
    type: str
    version: str
    properties: Mapping[str, Any]
    loaded_from: PolicyRecord
    # False if it was loaded without options, and so takes those of its group.
    has_own_conf: bool

    def parse(self, properties: Mapping[str, Any]) -> Mapping[str, Any]:
        """Check the properties and add defaults. Extend it for keys that depend on each other."""
        parsed: Mapping[str, Any] = section(self.schema)(properties)
        return parsed

    def from_senlin(self, properties: Mapping[str, Any]) -> Mapping[str, Any]:
        """Rewrite the properties of a spec that goes by Senlin's name for this type."""
        return properties

    def validate(self, binding: Binding) -> None:
        """Check the properties against outside services, changing nothing."""

    def attach(self, binding: Binding) -> None:
        """Set the policy up. If this raises after `binding.save`, `detach` clears up."""

    def detach(self, binding: Binding) -> None:
        """Take down what `attach` set up. If this raises, the policy stays attached."""

    def enable(self, binding: Binding) -> None:
        """Catch up with what happened while it was disabled."""

    def disable(self, binding: Binding) -> None:
        """Prepare for being left out of the group's actions."""

    def choose(
        self, binding: Binding, candidates: Sequence[Member], count: int
    ) -> Sequence[Member] | None:
        """Return `count` candidates to delete, or None to let others choose. Oldest come first."""
        return None

    def before(self, binding: Binding, action: Action) -> None:
        """Run before an action. Raise `ActionRefused` to cancel it."""

    def undo(self, binding: Binding, action: Action) -> None:
        """Take back `before`, which may have stopped half way, since the action was cancelled."""

    def after(self, binding: Binding, action: Action) -> None:
        """Run after the action succeeded for `action.members`. An error here undoes nothing."""

    def broken(self, binding: Binding) -> Mapping[str, str]:
        """Return the members that `recover` should replace, with the reason for each."""
        return NOTHING

    def reconcile(self, binding: Binding) -> Iterable[Outcome]:
        """Bring outside services back in line with the group, and say what that took."""
        return ()

    def to_dict(self) -> dict[str, Any]:
        """Return the policy's spec, in the form that `load_policy` takes."""
        return self.loaded_from.to_dict()


def load_policy(spec: Mapping[str, Any] | StrPath, conf: cfg.ConfigOpts | None = None) -> Policy:
    """Check a spec, given as a mapping or a YAML or JSON file. No service is contacted.

    Without `conf`, the policy takes that of the group that it is attached to.
    """
    if not isinstance(spec, str | os.PathLike):
        return _build(spec, conf)
    file = read_data(spec)
    with file.blamed():
        return _build(file.data, conf)


def _build(given: object, conf: cfg.ConfigOpts | None) -> Policy:
    spec = _SPEC({k: v for k, v in fields.mapping(given).items() if type(v) is not fields.Null})
    kind, version = spec["type"], spec["version"]
    if kind is None:
        raise FieldError(
            f"this key is required: {', '.join(loader.installed(NAMESPACE))}", ("type",)
        )
    if isinstance(kind, str) and (joined := _TYPE_AND_VERSION.fullmatch(kind)):
        kind, version = joined[1], version or joined[2]
    name = _SENLIN.get(kind, kind) if isinstance(kind, str) else kind.__name__
    policy = _instance(name, kind, conf)
    policy.type, policy.version = name, _version(policy, version)
    policy.has_own_conf = conf is not None
    properties = spec["properties"] or NOTHING
    with loader.blamed(f"policy {name!r}"):
        if kind in _SENLIN:
            properties = fields.argument("properties", policy.from_senlin, properties)
        parsed = fields.argument("properties", policy.parse, properties)
        policy.properties = finished(parsed, f"policy {name!r}")
    policy.loaded_from = PolicyRecord.from_dict(
        {**spec, "type": name, "version": policy.version, "properties": properties}
    )
    return policy


def _instance(name: str, kind: Any, conf: cfg.ConfigOpts | None) -> Policy:
    if isinstance(kind, str):
        kind = fields.argument("type", lambda _: loader.load_class(NAMESPACE, name, "policy"), name)
    if not (isinstance(kind, type) and issubclass(kind, Policy)):
        raise PluginError(f"policy {name!r} is not a subclass of Policy")
    known = [(when, action) for when in ("before", "after") for action in ACTIONS]
    for target in kind.targets:
        if target not in known:
            raise PluginError(
                f"policy {name!r} has the target {target!r}; expected a pair of 'before' or "
                f"'after' and one of {', '.join(ACTIONS)}"
            )
    with loader.blamed(f"policy {name!r}"):
        return kind(conf)


def _version(policy: Policy, given: str | None) -> str:
    if given is None:
        return policy.versions[-1]
    for version in (given, f"{given}.0"):
        if version in policy.versions:
            return version
    raise FieldError(
        f"this release reads {', '.join(policy.versions)}, not {quoted(given)}", ("version",)
    )
