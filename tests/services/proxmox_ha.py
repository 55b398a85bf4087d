"""The stand-in's HA manager, written after pve-ha-manager's source and not after our own model.

Like the real one, it never looks at free memory, storages, replicas, devices or CPUs, and it
retries a migration that fails for as long as the reason to move lasts.
"""

import math
from collections import Counter

STEPS_TO_FENCE = 8
WORKERS = 4


class HaManager:
    """The part of `Model` that acts on `services`."""

    def under_ha(self, sid):
        return sid in self.services and self.disarm != "ignore"

    def ha_node_state(self, node):
        if node in self.maintenance:
            return "maintenance"
        if self.last_node_status and not self.services:  # the manager has gone idle
            return self.last_node_status[node]
        return self.nodes[node].get("hastate", "online" if self.is_up(node) else "unknown")

    def ha_blockers(self, sid, target):
        """What the manager holds against a requested move."""
        allowed, best = self._ha_nodes(sid)
        found = []
        kept_to = best if self._fails_back(sid) else allowed
        if self.checks_node_rules and self.version == 9 and target not in kept_to:
            found.append({"sid": sid, "cause": "node-affinity"})
        for each in self._partners(sid, "negative"):
            if self.services[each].get("target", self.where(each)) == target:
                found.append({"sid": each, "cause": "resource-affinity"})
        return found

    def request_ha(self, sid, target, command="migrate"):
        """The manager acts in a later round, and takes positive-affinity partners along."""
        for each in sorted({sid, *self._partners(sid, "positive")}):
            self._queued.add(each)
            self._steps.append(self._ha_move(each, target, command))

    def _ha_move(self, sid, target, command):
        service, fate = self.services[sid], self.fates.get(sid)
        yield from [None] * (6 if fate == "slow" else 1)
        self._queued.discard(sid)
        if fate == "dropped" or service["node"] == target or "target" in service or self.disarm:
            return
        for node in [target, service["node"]] if fate == "bounces" else [target]:
            yield from self._ha_migration(sid, node, command)

    def _ha_migration(self, sid, target, command):
        service, source = self.services[sid], self.where(sid)
        resting = service["state"]
        service.update(state=command, target=target)
        while self._workers[source] >= WORKERS:
            yield
        self._workers[source] += 1
        if command == "relocate" or sid.startswith("ct:"):
            self.halt(sid)  # before anything is checked
        yield from self._migration(sid, target, self.migration_task(sid), True, {})
        self._workers[source] -= 1
        yield
        del service["target"]
        service.update(state=resting, node=self.where(sid))
        if resting == "started" and self.where(sid) == target:
            self._ha_start(sid)

    def _ha_round(self, sid):
        """Recover it from a dead node, or move it off one in maintenance, or bring it back."""
        service, node = self.services[sid], self.where(sid)
        if service["state"] not in ("started", "stopped", "recovery") or sid in self._queued:
            return
        if not self.is_up(node) or service["state"] == "recovery":
            self._ha_recover(sid)
        elif service["state"] == "started":
            if node in self.maintenance:
                service["maintenance_node"] = node
            if (target := self._ha_choice(sid)) not in (None, node):
                self._ha_send(sid, target)
            elif node not in self.maintenance:
                if service.get("maintenance_node") == node:
                    del service["maintenance_node"]
                self._ha_start(sid)

    def _ha_send(self, sid, target):
        service = self.services[sid]
        if service.get("maintenance_node") != self.where(sid):
            service.pop("maintenance_node", None)
        steps = self._ha_migration(sid, target, "migrate" if sid[:2] == "vm" else "relocate")
        next(steps)
        self._steps.append(steps)

    def _ha_recover(self, sid):
        service, asked = self.services[sid], self.managed[sid].get("state")
        if service["state"] != "recovery":
            if self._down_for[self.where(sid)] < STEPS_TO_FENCE or asked == "disabled":
                return
            self._resting[sid], service["state"] = service["state"], "recovery"
        if target := self._ha_choice(sid, stay=False):
            self._data_on.setdefault(sid, self.where(sid))
            self.guests[sid]["node"] = target
            service.update(node=target, state=self._resting.pop(sid))
            if service["state"] == "started" and self._ha_start(sid):
                self.history.append(("recovered", sid))

    def _ha_start(self, sid):
        """After a failed start it tries one other node, and then gives up."""
        if self.is_running(sid) or (self.fates.get(sid) != "no-start" and self.boot(sid)):
            self._tried.pop(sid, None)
            return True
        tried = self._tried.setdefault(sid, [])
        tried.append(self.where(sid))
        again = len(tried) <= int(self.managed[sid].get("max_relocate", 1))
        if again and self.fates.get(sid) != "no-start":
            if target := self._ha_choice(sid, stay=False, avoid=tried):
                self._ha_send(sid, target)
        else:
            self.services[sid]["state"] = "error"
        return False

    def _ha_choice(self, sid, stay=True, avoid=()):
        node, (allowed, best) = self.where(sid), self._ha_nodes(sid)
        apart = {at for each in self._partners(sid, "negative") for at in self._occupied(each)}
        beside = Counter(
            at for each in self._partners(sid, "positive") for at in self._occupied(each)[-1:]
        )
        content = node in beside or node not in apart
        if stay and not self._fails_back(sid) and node in allowed and content:
            return node
        best -= {*apart, *avoid}
        if voted := sorted(best & beside.keys()):
            best = {max(voted, key=beside.get)}
        for wished in (self.services[sid].get("maintenance_node"), stay and node):
            if wished in best:
                return wished
        scores = self._ha_scores(sid)
        return min(sorted(best), key=scores.get, default=None)

    def _ha_scores(self, sid):
        """Lower is better. Before version 5.1.2 the manager knows only of its own guests."""
        held = {node: [] for node in self._ha_online()}
        for each in self.guests if self.version == 9 else self.services:
            for node in self._occupied(each):
                held[node].append(each)
        if self.options.get("crs", {}).get("ha", "basic") == "basic":
            return {node: len(guests) for node, guests in held.items()}

        def outcome(target):
            for size in ("maxcpu", "maxmem"):
                shares = [
                    sum(self.guests[each][size] for each in guests + [sid] * (node == target))
                    / self.nodes[node][size]
                    for node, guests in held.items()
                ]
                yield 1 + math.sqrt(sum(share**2 for share in shares) / len(shares))
                yield 1 + max(shares)

        columns = [
            [weight * value / math.hypot(*column) for value in column]
            for weight, column in zip(
                (1, 2, 5, 10), zip(*map(outcome, held), strict=True), strict=False
            )
        ]
        ideal, worst, scores = list(map(min, columns)), list(map(max, columns)), {}
        for node, point in zip(held, zip(*columns, strict=True), strict=True):
            near, far = math.dist(point, ideal), math.dist(point, worst)
            scores[node] = round(-far / (near + far), 9) if near + far else 0
        return scores

    def _occupied(self, sid):
        """The online nodes on which it counts: its own, and then its target."""
        service = self.services.get(sid)
        if (
            service["state"] in ("stopped", "request_start")
            if service
            else not self.is_running(sid)
        ):
            return []
        nodes = (self.where(sid), (service or {}).get("target"))
        return [node for node in dict.fromkeys(nodes) if node and self._is_ha_online(node)]

    def _is_ha_online(self, node):
        return self.is_up(node) and self.ha_node_state(node) == "online"

    def _ha_online(self):
        return list(filter(self._is_ha_online, self.nodes))

    def _ha_nodes(self, sid):
        """The online nodes that its node rule allows, and those of highest priority among them."""
        online = self._ha_online()
        ranks = dict.fromkeys(online, -1)
        bound = [sid, *self._partners(sid, "positive")]
        rules = [rule for each in bound for rule in self._rules_of(each, "node-affinity")]
        for group in self.groups if self.version == 8 else ():
            if group["group"] == self.managed[sid].get("group"):
                rules.append({"nodes": group["nodes"], "strict": group.get("restricted", 0)})
        for rule in rules[:1]:
            named = dict([*entry.split(":"), 0][:2] for entry in rule["nodes"].split(","))
            if rule.get("affinity") == "negative":
                named = {node: 0 for node in self.nodes if node not in named}
            listed = {node: int(rank) for node, rank in named.items() if node in online}
            ranks = listed if int(rule.get("strict", 0)) else ranks | listed
        return set(ranks), {node for node, rank in ranks.items() if rank == max(ranks.values())}

    def _rules_of(self, sid, kind):
        rules = self.rules if self.version == 9 else ()
        kept = (rule for rule in rules if "errors" not in rule and not int(rule.get("disable", 0)))
        return [r for r in kept if r["type"] == kind and sid in r["resources"].split(",")]

    def _partners(self, sid, affinity):
        """What is apart from one member of a group is apart from all of it."""
        own = [sid, *self._partners(sid, "positive")] if affinity == "negative" else [sid]
        rules = (rule for each in own for rule in self._rules_of(each, "resource-affinity"))
        named = {m for r in rules if r["affinity"] == affinity for m in r["resources"].split(",")}
        return sorted(named & self.services.keys() - set(own))

    def _fails_back(self, sid):
        group = self.managed[sid].get("group")
        if any(each["group"] == group and each.get("nofailback") for each in self.groups):
            return 0
        return int(self.managed[sid].get("failback", 1))
