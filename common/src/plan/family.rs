//! What a rule takes over from its relatives: the rules that it replaces and those that replace it, however remotely.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{lineage, roles::Role};
use crate::{
    api::{Node, Rule, RuleSpec},
    marks::{Annotation, Boot, Marker, Record},
};

#[derive(Default)]
pub(super) struct Inheritance {
    pub record: Option<Record>,
    pub completed: bool,
    /// That completion has been earned since the node last booted.
    pub completed_in_this_boot: bool,
    pub passed: bool,
    pub boot: Option<Boot>,
}

/// A rule that takes part in a replacement. One that is gone is known by its notes on the Node.
struct Member<'a> {
    uid: &'a str,
    name: String,
    ancestors: BTreeSet<String>,
    role: Option<Role<'a>>,
    is_suspended: bool,
}

impl Member<'_> {
    fn is_related(&self, other: &Self) -> bool {
        self.uid != other.uid && (self.ancestors.contains(&other.name) || other.ancestors.contains(&self.name))
    }
}

pub(super) struct Family<'a> {
    node: &'a Node,
    /// By the name of each rule that is not in dry run, the names that it replaces.
    parents: BTreeMap<&'a str, &'a [String]>,
    members: Vec<Member<'a>>,
}

impl<'a> Family<'a> {
    /// `gone` are the UIDs on `node` that none of `rules` has.
    pub fn new(node: &'a Node, rules: &'a [Arc<Rule>], roles: &[Role<'a>], gone: &BTreeSet<&'a str>) -> Self {
        let replacing = rules.iter().filter_map(|rule| {
            let spec = rule.spec.as_ref().ok().filter(|spec| !spec.dry_run && !spec.replaces.is_empty())?;
            Some((rule.name(), spec.replaces.as_slice()))
        });
        let mut family = Self { node, parents: replacing.collect(), members: Vec::new() };
        if gone.is_empty() && rules.iter().flat_map(|rule| &rule.spec).all(|spec| spec.replaces.is_empty()) {
            return family;
        }
        for (rule, role) in rules.iter().zip(roles) {
            let ancestors = match &rule.spec {
                Ok(spec) => family.ancestors(&spec.replaces),
                Err(_) => family.ancestors(&signature(node, rule.uid()).replaces),
            };
            let (uid, name, is_suspended) = (rule.uid(), rule.name().into(), rule.is_suspended());
            family.members.push(Member { uid, name, ancestors, role: Some(*role), is_suspended });
        }
        for uid in gone {
            let Marker { rule, replaces, .. } = signature(node, uid);
            let ancestors = family.ancestors(&replaces);
            family.members.push(Member { uid, name: rule, ancestors, role: None, is_suspended: false });
        }
        family
    }

    /// Whether what the rule with this UID leaves behind may be due to a rule that only the leader can read.
    pub fn has_deferred_relative(&self, uid: &str) -> bool {
        self.deferred_relatives(uid).next().is_some()
    }

    /// Whether such a rule may also take a hold over.
    pub fn has_deferred_heir(&self, uid: &str) -> bool {
        self.deferred_relatives(uid).any(|relative| !relative.is_suspended)
    }

    /// What `rule` takes over. `dropped` are the records that the same plan removes.
    pub fn inheritance(&self, rule: &Rule, spec: &RuleSpec, dropped: &[Record]) -> Inheritance {
        let node = self.node;
        let handed_over = |record: &&Record| {
            spec.taint.is(&record.taint)
                || self.ancestors(&spec.replaces).contains(&record.rule)
                || self.ancestors(&record.replaces).contains(rule.name())
        };
        let record =
            dropped.iter().filter(handed_over).min_by_key(|record| (record.since, record.in_service, record.adopted));

        // A dry run shows what would happen once its relatives gave way.
        let gives_way = |relative: &&Member<'_>| spec.dry_run || !matches!(relative.role, Some(Role::Deciding(_)));
        let mut relatives: Vec<_> = self.relatives(rule.uid()).filter(gives_way).collect();
        relatives.sort_by_key(|relative| relative.uid);
        let has = |mark: Annotation, owner: &str| mark.get(node, owner).is_some();
        let boot = |relative: &Member<'_>| Annotation::Boot.read::<Boot>(node, relative.uid);
        let is_marked = |relative: &&&Member<'_>| {
            has(Annotation::Completed, relative.uid)
                || relative.role.is_some() && has(Annotation::Completed, &relative.name)
        };
        let marked: Vec<_> = relatives.iter().filter(is_marked).collect();
        let is_of_this_boot = |relative: &Member<'_>| {
            let earned_in = Annotation::Completed.read::<Marker>(node, relative.uid).unwrap_or_default().boot_id;
            !earned_in.is_empty() && earned_in == node.boot_id || boot(relative).is_some_and(|boot| boot.is_of(node))
        };
        // One relative may hold the node for a reboot that another, which completed it, ignores.
        let rearmed = spec.rearm_on_reboot && relatives.iter().any(|relative| has(Annotation::Held, relative.uid));
        Inheritance {
            record: record.cloned(),
            completed: !rearmed && !marked.is_empty(),
            completed_in_this_boot: !rearmed && marked.iter().any(|relative| is_of_this_boot(relative)),
            passed: !marked.is_empty() || relatives.iter().any(|relative| has(Annotation::Passed, relative.uid)),
            // Of several relatives, one that has seen this boot knows best.
            boot: relatives.iter().filter_map(|relative| boot(relative)).max_by_key(|boot| boot.is_of(node)),
        }
    }

    fn deferred_relatives(&self, uid: &str) -> impl Iterator<Item = &Member<'a>> {
        self.relatives(uid).filter(|relative| matches!(relative.role, Some(Role::Deferred(_))))
    }

    fn relatives(&self, uid: &str) -> impl Iterator<Item = &Member<'a>> {
        let this = self.members.iter().find(|member| member.uid == uid);
        self.members.iter().filter(move |other| this.is_some_and(|this| this.is_related(other)))
    }

    /// These names, those that the rules of these names replace, and so on.
    fn ancestors(&self, names: &[String]) -> BTreeSet<String> {
        let replaced_by = |name| self.parents.get(name).copied().unwrap_or_default();
        lineage::ancestors(names.iter().map(String::as_str), replaced_by).into_iter().map(String::from).collect()
    }
}

/// A rule's name and what it replaces, as its notes give them. They all spell these as a marker does.
fn signature(node: &Node, uid: &str) -> Marker {
    let notes = Annotation::OF_RULES.iter().filter_map(|mark| mark.read::<Marker>(node, uid));
    notes.max_by_key(|note| (note.replaces.len(), note.rule.len())).unwrap_or_default()
}
