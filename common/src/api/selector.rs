//! Label selectors: matching, kubectl's text form, and whether two can select one node.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::names::{is_label_key, is_label_key_in_cel, is_label_value};

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Selector {
    /// Labels that must all be present with these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend(
        "maxProperties" = 64,
        "additionalProperties" = {"type": "string", "maxLength": 63, "pattern": LABEL_VALUE},
        "x-kubernetes-validations" = [{
            "rule": format!("self.all(key, {})", is_label_key_in_cel("key")),
            "message": BAD_KEY,
        }],
    ))]
    pub match_labels: Labels,
    /// Requirements that must all be met.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    "message": BAD_VALUES,
    "fieldPath": ".values",
}]))]
pub struct Requirement {
    #[schemars(length(max = 317), extend("x-kubernetes-validations" = [{
        "rule": is_label_key_in_cel("self"),
        "message": BAD_KEY,
    }]))]
    pub key: String,
    pub operator: Operator,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 5000), inner(length(max = 63), pattern(LABEL_VALUE)))]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

pub(super) const LABEL_VALUE: &str = r"^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$";

/// CEL that is true unless `selector` is empty.
pub(super) fn is_filled_in_cel(selector: &str) -> String {
    let filled = |field: &str| format!("has({selector}.{field}) && size({selector}.{field}) > 0");
    format!("{} || {}", filled("matchLabels"), filled("matchExpressions"))
}
const BAD_KEY: &str = "a label key must be a qualified name, such as pool or example.com/pool";
const BAD_VALUES: &str = "values are required with In and NotIn, and forbidden with Exists and DoesNotExist";

impl Requirement {
    pub fn accepts(&self, value: Option<&str>) -> bool {
        let listed = value.is_some_and(|value| self.values.iter().any(|candidate| candidate == value));
        match self.operator {
            Operator::In => listed,
            Operator::NotIn => !listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }
}

impl Selector {
    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|each| each.accepts(labels.get(&each.key).map(String::as_str)))
    }

    pub fn requirements(&self) -> impl Iterator<Item = Requirement> {
        let equal = |(key, value): (&String, &String)| Requirement {
            key: key.clone(),
            operator: Operator::In,
            values: vec![value.clone()],
        };
        self.match_labels.iter().map(equal).chain(self.match_expressions.iter().cloned())
    }

    /// Whether some set of labels satisfies both selectors.
    ///
    /// Keys are independent, and for one key only three kinds of value differ: none, a listed one, and any other.
    pub fn overlaps(&self, other: &Self) -> bool {
        const UNLISTED: &str = "\0";
        let mut by_key = BTreeMap::<String, Vec<Requirement>>::new();
        for requirement in self.requirements().chain(other.requirements()) {
            by_key.entry(requirement.key.clone()).or_default().push(requirement);
        }
        by_key.values().all(|requirements| {
            let listed: BTreeSet<&str> =
                requirements.iter().flat_map(|each| &each.values).map(String::as_str).collect();
            let mut candidates = [None, Some(UNLISTED)].into_iter().chain(listed.into_iter().map(Some));
            candidates.any(|value| requirements.iter().all(|each| each.accepts(value)))
        })
    }

    /// The first thing that Kubernetes would refuse in this selector, as `field: why`.
    pub(crate) fn fault(&self) -> Option<String> {
        let labels = self.match_labels.len();
        self.requirements().enumerate().find_map(|(at, Requirement { key, operator, values })| {
            let field = at.checked_sub(labels).map_or("matchLabels".into(), |at| format!("matchExpressions[{at}]"));
            if !is_label_key(&key) {
                Some(format!("{field}{}: {key:?}: {BAD_KEY}", if at < labels { "" } else { ".key" }))
            } else if matches!(operator, Operator::In | Operator::NotIn) == values.is_empty() {
                Some(format!("{field}.values: {BAD_VALUES}"))
            } else {
                let value = values.iter().find(|value| !is_label_value(value))?;
                Some(format!("{field}: {value:?} is not a valid label value"))
            }
        })
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        match (self.operator, self.values.as_slice()) {
            (Operator::In, [value]) => write!(f, "{key}={value}"),
            (Operator::NotIn, [value]) => write!(f, "{key}!={value}"),
            (Operator::In, values) => write!(f, "{key} in ({})", values.join(",")),
            (Operator::NotIn, values) => write!(f, "{key} notin ({})", values.join(",")),
            (Operator::Exists, _) => write!(f, "{key}"),
            (Operator::DoesNotExist, _) => write!(f, "!{key}"),
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.requirements().map(|each| each.to_string()).collect::<Vec<_>>().join(","))
    }
}

/// Parses the form that `kubectl -l` takes.
impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_list = false;
        let terms = text.split(|c| {
            in_list = (in_list || c == '(') && c != ')';
            c == ',' && !in_list
        });
        let selector = Self { match_labels: Labels::new(), match_expressions: terms.map(parse_term).collect() };
        match selector.fault() {
            Some(fault) => Err(format!("{text:?} is not a label selector such as 'pool in (a,b),zone=c': {fault}")),
            None => Ok(selector),
        }
    }
}

/// A term that fits no form becomes a malformed key, which `fault` reports.
fn parse_term(term: &str) -> Requirement {
    let term = term.trim();
    let build = |key: &str, operator, values: &[&str]| Requirement {
        key: key.trim().into(),
        operator,
        values: values.iter().map(|value| value.trim().into()).collect(),
    };
    if let Some((head, list)) = term.strip_suffix(')').and_then(|rest| rest.split_once('(')) {
        let values: Vec<_> = list.split(',').collect();
        match head.split_whitespace().collect::<Vec<_>>()[..] {
            [key, "in"] => return build(key, Operator::In, &values),
            [key, "notin"] => return build(key, Operator::NotIn, &values),
            _ => {}
        }
    }
    for (sign, operator) in [("!=", Operator::NotIn), ("==", Operator::In), ("=", Operator::In)] {
        if let Some((key, value)) = term.split_once(sign) {
            return build(key, operator, &[value]);
        }
    }
    match term.strip_prefix('!') {
        Some(key) => build(key, Operator::DoesNotExist, &[]),
        None => build(term, Operator::Exists, &[]),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn kubectl_syntax_parses_and_prints_back() {
        for text in ["", "a=b", "a!=b", "a", "!a", "x.io/pool in (a,b),zone notin (c,d),!e"] {
            assert_eq!(text.parse::<Selector>().unwrap().to_string(), text);
        }
        for text in ["a b", "a in (b", "=b", "a=b,", "a within (b)", "a=b c"] {
            assert!(text.parse::<Selector>().unwrap_err().contains("is not a label selector"), "{text}");
        }
    }

    fn selectors() -> impl Strategy<Value = Selector> {
        let term = "[ab]|![ab]|[ab]!?=[xyz]|[ab] (not)?in \\([xyz],[xyz]\\)";
        prop::collection::vec(term, 0..4).prop_map(|terms| terms.join(",").parse().unwrap())
    }

    proptest! {
        #![proptest_config(crate::fixtures::seeded(4000))]

        #[test]
        fn overlap_agrees_with_trying_every_node(first in selectors(), second in selectors()) {
            let values = [None, Some("x"), Some("y"), Some("z"), Some("other")];
            let found = values.iter().flat_map(|a| values.iter().map(move |b| [("a", a), ("b", b)])).any(|pairs| {
                let labels = pairs.iter().filter_map(|(key, value)| Some((key.to_string(), (**value)?.to_string()))).collect();
                first.matches(&labels) && second.matches(&labels)
            });
            prop_assert_eq!(first.overlaps(&second), found);
        }
    }
}
