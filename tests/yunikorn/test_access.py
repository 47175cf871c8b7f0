"""Whoever YuniKorn refuses or limits, posse refuses or limits."""

import grp
import json
import os
import pwd

from harness import RM, SERIALS, TIMEOUT, YunikornTest, config, leaf, si

FORCED = {"application.create.force": "true"}


def capped(cores):
    return {"resources": {"max": {"vcore": cores}}}


class AccessTest(YunikornTest):
    def admits(self, into="root.a", **fields):
        return self.offer(f"app{next(SERIALS)}", into, **fields) is None


class Acls(AccessTest):
    def test_a_star_counts_only_as_a_whole_list_and_a_malformed_name_admits_nobody(self):
        cases = [("u1,*", "u1", "staff", True), ("u1,*", "ann", "staff", False), ("u1 g1,*", "ann", "staff", False),
                 ("u1 *", "ann", "staff", True), (" *", "ann", "staff", True), ("* g1", "ann", "staff", True),
                 ("sa:web", "sa:web", "staff", False), (" a.b", "ann", "a.b", False), ("u1\n", "u1", "staff", False)]
        self.start(config(*(leaf(f"q{index}", submitacl=case[0]) for index, case in enumerate(cases))))
        for index, (acl, user, group, expected) in enumerate(cases):
            with self.subTest(acl=acl, user=user):
                self.assertEqual(self.admits(f"root.q{index}", user=user, groups=(group,)), expected)


class Groups(AccessTest):
    def test_a_user_who_lists_none_is_limited_as_the_group_of_that_name_or_as_any_other(self):
        self.start(config(leaf("a", limits=[{"groups": ["ann"], "maxresources": {"vcore": 1}},
                                            {"groups": ["*"], "maxresources": {"vcore": 2}}])))
        self.add_node("n", 16)
        self.submit("ann", 4, groups=())
        self.submit("other1", 4, user="bob", groups=())
        self.submit("other2", 4, user="cat", groups=())
        self.assert_placed("ann", 1)
        self.assert_placed("other", 2)

    def test_filters_see_that_group_or_those_that_the_user_listed_last(self):
        self.start(config(leaf("a"), placementrules=[
            {"name": "provided", "filter": {"type": "deny", "groups": ["ann", "lab"]}}]))
        self.assertFalse(self.admits(groups=()))
        self.assertTrue(self.admits(user="bob", groups=()))
        self.assertFalse(self.admits(user="bob", groups=("lab",)))
        self.assertFalse(self.admits(user="bob", groups=()))

    def test_the_os_resolver_asks_the_system(self):
        me = pwd.getpwuid(os.getuid())
        acl = " " + grp.getgrgid(me.pw_gid).gr_name
        self.start(config(leaf("a"), leaf("mine", submitacl=acl), usergroupresolver={"type": "os"}))
        self.assertTrue(self.admits("root.mine", user=me.pw_name, groups=()))
        self.assertIn("no such user", self.offer("stranger", user="posse_stranger", groups=()) or "")

    def test_a_resolver_that_posse_lacks_admits_only_those_who_list_groups_or_are_forced(self):
        self.start(config(leaf("a"), usergroupresolver={"type": "ldap"}))
        self.assertFalse(self.admits(groups=()))
        self.assertTrue(self.admits(user="bob"))
        self.assertTrue(self.admits(groups=(), tags=FORCED))

    def test_a_limit_that_a_reload_adds_holds_for_an_application_that_has_not_asked_yet(self):
        self.start(config(leaf("a")))
        self.add_node("n", 4)
        self.submit("job")
        queues = config(leaf("a", limits=[{"groups": ["staff"], "maxresources": {"vcore": 1}}]))
        self.extension.UpdateConfiguration(si.UpdateConfigurationRequest(rmID=RM, config=queues), timeout=TIMEOUT)
        self.ask("job-0", "job-1")
        self.assert_placed("job", 1)


class Rules(AccessTest):
    def test_what_yunikorn_rejects_does_not_go_on_to_another_queue(self):
        under_root = {"name": "tag", "value": "team", "parent": {"name": "fixed", "value": "root"}}
        makes = {"name": "tag", "value": "new", "create": True}
        self.start(config(leaf("a"), placementrules=[makes, {"name": "provided"}, under_root]))
        for case, into, tags in [("a queue under a leaf", "root.a", {"new": "root.a.x"}),
                                 ("a root in capitals", "ROOT.a", {}),
                                 ("a parent rule that gives the root", "", {"team": "a"}),
                                 ("a bad name, though forced", "root.a b", FORCED),
                                 ("a flag that is no boolean", "", {"application.create.force": "tRUE"})]:
            with self.subTest(case):
                self.assertFalse(self.admits(into, tags=tags))
        self.assertTrue(self.admits("root.A"))
        self.assertTrue(self.admits("", tags={"Application.Create.Force": "True"}))

    def test_an_allow_filter_passes_only_whom_it_passes_in_yunikorn(self):
        self.start(config(leaf("a"), placementrules=[
            {"name": "provided", "filter": {"users": [r"^u\d+$"], "groups": ["lab", "a@b"]}}]))
        self.assertTrue(self.admits(user="u1", groups=()))
        self.assertFalse(self.admits(user="u\u0661", groups=()))
        self.assertFalse(self.admits(groups=("a@b",)))


class Namespaces(AccessTest):
    def start_with(self, **template):
        inner = leaf("inner", parent=True, childtemplate={})
        self.start(config(leaf("ns", childtemplate=template, queues=[inner]),
                          placementrules=[{"name": "provided", "create": True}]))
        self.add_node("n", 16)

    def enter(self, name, count, **tags):
        self.submit(name, count, "root.ns.web", tags={f"namespace.resource{key}": tag for key, tag in tags.items()})

    @staticmethod
    def cores(count):
        return json.dumps({"resources": {"vcore": {"value": count * 1000}}})

    def test_the_latest_application_sets_the_quota(self):
        self.start_with()
        self.enter("job", 5, quota=self.cores(1))
        self.assert_placed("job", 1)
        self.enter("raises", 0, quota=self.cores(3))
        self.assert_placed("job", 3)
        self.enter("silent", 0)
        self.assert_placed("job", 3)
        self.enter("lowers", 0, quota=self.cores(2))
        self.release(next(iter(self.placed("job"))))
        self.until("the release", self.released)
        self.assert_placed("job", 3)

    def test_the_latest_application_sets_the_number_of_applications(self):
        self.start_with()
        self.enter("job1", 1)
        self.until_placed("job")
        self.enter("job2", 1, maxapps="1")
        self.assert_placed("job", 1)
        self.enter("raises", 0, maxapps="2")
        self.until_placed("job", 2)

    def test_no_tag_lifts_the_templates_limits_without_setting_others(self):
        self.start_with(maxapplications=1, **capped(2))
        self.enter("job1", 3, maxapps="0", guaranteed=self.cores(1))
        self.until_placed("job1", 2)
        self.release(*self.placed("job1"))
        self.until_placed("job1", 3)
        self.enter("job2", 1, maxapps="0")
        self.assert_placed("job2", 0)

    def test_an_empty_template_does_not_hide_the_one_above(self):
        self.start_with(**capped(1))
        self.submit("job", 3, "root.ns.inner.web")
        self.assert_placed("job", 1)
