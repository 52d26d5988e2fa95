//! Refuses what the CRD refuses, in words that say how to mend it.

use readiness_common::api::{API_VERSION, GROUP, Meta, Probe, ProbeSpec, Rule, crds, is_subdomain};
use regex_lite::Regex;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::output::nearest;

const KINDS: [&str; 3] = ["NodeReadinessRule", "NodeReadinessProbe", "NodeReadinessEvaluation"];
const FORMER_KIND: &str = "NodeReadinessGateRule";

pub enum Object {
    Rule(Box<Rule>),
    Probe(Box<Probe>),
    Other,
}

pub fn check(object: &Value) -> Result<Object, Vec<String>> {
    let (kind, version) =
        (object["kind"].as_str().unwrap_or_default(), object["apiVersion"].as_str().unwrap_or_default());
    if kind == FORMER_KIND {
        return Err(vec![format!(
            "kind: {kind} is upstream's old name; use {}, with apiVersion {API_VERSION}",
            KINDS[0]
        )]);
    }
    let meant = nearest(kind, KINDS);
    if meant.is_none() && !version.starts_with(GROUP) || meant == Some(KINDS[2]) {
        return Ok(Object::Other);
    }
    let Some(position) = KINDS.iter().position(|known| *known == kind) else {
        return Err(vec![format!("kind: {kind:?} is unknown; did you mean {}?", meant.unwrap_or(KINDS[0]))]);
    };
    let mut faults = Vec::from_iter(
        (version != API_VERSION).then(|| format!("apiVersion: it must be {API_VERSION}, not {version:?}")),
    );
    let mut schema = crds()[position].schema().clone();
    let (text, texts) =
        (json!({"type": "string"}), json!({"type": "object", "additionalProperties": {"type": "string"}}));
    let stored = "namespace uid resourceVersion generation creationTimestamp deletionTimestamp deletionGracePeriodSeconds \
        finalizers managedFields ownerReferences selfLink";
    let mut metadata = json!({"type": "object", "properties": {"name": text, "generateName": text, "labels": texts, "annotations": texts}});
    stored.split_whitespace().for_each(|field| metadata["properties"][field] = json!({}));
    for (field, rules) in
        [("apiVersion", json!({})), ("kind", json!({})), ("status", json!({})), ("metadata", metadata)]
    {
        schema["properties"][field] = rules;
    }
    walk(object, &schema, "", &mut faults);
    let mut meta = Meta::deserialize(&json!({"name": object["metadata"]["name"].as_str().unwrap_or_default(), "annotations": object["metadata"]["annotations"]})).unwrap_or_default();
    if let Some(stem) = object["metadata"]["generateName"].as_str().filter(|_| meta.name.is_empty()) {
        meta.name = format!("{stem}xxxxx");
    }
    if !is_subdomain(&meta.name) {
        faults.push("metadata.name: it must be 1-253 lower-case letters, digits, '-' and '.'".into());
    }
    if !faults.is_empty() {
        return Err(faults);
    }
    if position == 1 {
        let probe = Probe::read(meta, &object["spec"]);
        faults.extend(probe.spec.as_ref().map_or_else(|fault| vec![fault.clone()], ProbeSpec::refusals));
        let fields = object["spec"].as_object().into_iter().flat_map(|fields| fields.iter());
        let checks = fields.filter(|(name, value)| value.is_object() && *name != "nodeSelector").count();
        if checks != 1 {
            faults = vec![format!("spec: exactly one check is required, not {checks}")];
        }
        return if faults.is_empty() { Ok(Object::Probe(probe.into())) } else { Err(faults) };
    }
    let rule = Rule::read(meta, &object["spec"]);
    let spec = rule.spec.as_ref().map_err(|fault| vec![fault.clone()])?;
    faults.extend(spec.refusals());
    faults.extend(
        spec.replaces
            .contains(&rule.meta.name)
            .then(|| "spec.replaces: a rule cannot replace itself: that is a cycle".into()),
    );
    if faults.is_empty() { Ok(Object::Rule(rule.into())) } else { Err(faults) }
}

fn walk(value: &Value, schema: &Value, path: &str, faults: &mut Vec<String>) {
    let allowed: Vec<_> = schema["enum"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    let fault = match (schema["type"].as_str(), value) {
        (Some("object"), Value::Object(fields)) => return walk_fields(fields, schema, path, faults),
        (Some("array"), Value::Array(items)) => {
            return items
                .iter()
                .enumerate()
                .for_each(|(at, item)| walk(item, &schema["items"], &format!("{path}[{at}]"), faults));
        }
        (Some("string"), Value::String(text)) if !allowed.is_empty() && !allowed.contains(&text.as_str()) => {
            let hint = nearest(text, allowed.iter().copied())
                .map(|meant| format!("; did you mean {meant}?"))
                .unwrap_or_default();
            format!("{text:?} is not one of {}{hint}", allowed.join(", "))
        }
        (Some("string"), Value::Bool(truth)) => {
            let quoted = nearest(&truth.to_string(), allowed)
                .map_or(format!("as in \"{truth}\""), |meant| format!("\"{meant}\""));
            format!("YAML reads this unquoted word as a boolean; put it in quotes: {quoted}")
        }
        (Some("string"), Value::Number(number))
            if schema["x-kubernetes-validations"].to_string().contains("duration") =>
        {
            format!("a duration needs a unit, as in {number}s")
        }
        (Some("string"), Value::Number(number)) => format!("it must be text; put it in quotes: \"{number}\""),
        (Some("boolean"), Value::String(_)) => "it must be true or false, without quotes".into(),
        (Some("integer" | "number"), Value::Number(number))
            if out_of_range(number.as_f64(), schema, "minimum", "maximum") =>
        {
            format!("it must be from {} to {}", schema["minimum"], schema["maximum"]).replace(".0", "")
        }
        (Some("string"), Value::String(text))
            if out_of_range(Some(text.chars().count() as f64), schema, "minLength", "maxLength") =>
        {
            format!("it must have {} to {} characters", schema["minLength"].as_u64().unwrap_or(0), schema["maxLength"])
        }
        (Some("string"), Value::String(text))
            if schema["pattern"]
                .as_str()
                .is_some_and(|pattern| Regex::new(pattern).is_ok_and(|pattern| !pattern.is_match(text))) =>
        {
            format!("{text:?} must match {}", schema["pattern"])
        }
        (Some("string"), Value::String(_))
        | (Some("boolean"), Value::Bool(_))
        | (Some("integer" | "number"), Value::Number(_))
        | (None, _) => return,
        (Some("array"), _) => "it must be a list".into(),
        (Some("object"), _) => "it must be a map of fields".into(),
        (Some(wanted), _) => format!("it must be of type {wanted}"),
    };
    faults.push(format!("{path}: {fault}"));
}

fn out_of_range(value: Option<f64>, schema: &Value, least: &str, most: &str) -> bool {
    value < schema[least].as_f64() || schema[most].as_f64().is_some_and(|most| value > Some(most))
}

fn walk_fields(fields: &serde_json::Map<String, Value>, schema: &Value, path: &str, faults: &mut Vec<String>) {
    let known: Vec<_> =
        schema["properties"].as_object().into_iter().flat_map(|all| all.keys()).map(String::as_str).collect();
    let inner = |name: &str| format!("{path}{}{name}", if path.is_empty() { "" } else { "." });
    let mut misspelt = Vec::new();
    for (name, value) in fields {
        match schema["properties"].get(name).or(schema.get("additionalProperties")) {
            Some(schema) => walk(value, schema, &inner(name), faults),
            None => {
                let meant = nearest(name, known.iter().copied());
                let hint = meant.map_or(format!("the fields here are {}", known.join(", ")), |meant| {
                    format!("did you mean {meant}?")
                });
                faults.push(format!("{}: unknown field; {hint}", inner(name)));
                misspelt.extend(meant);
            }
        }
    }
    let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    faults.extend(
        required
            .filter(|name| !fields.contains_key(*name) && !misspelt.contains(name))
            .map(|name| format!("{}: Required value", inner(name))),
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULE: &str =
        "apiVersion: readiness.node.x-k8s.io/v1alpha1\nkind: NodeReadinessRule\nmetadata: {name: r}\nspec:
  nodeSelector: {matchLabels: {pool: a}}
  conditions: [{type: x/A, requiredStatus: 'True'}]
  taint: {key: readiness.k8s.io/t, effect: NoSchedule}
  enforcementMode: continuous\n";

    #[test]
    fn each_slip_gets_its_field_and_its_mend() {
        let read = |text: &str| crate::yaml::documents(text, crate::yaml::RepeatedKeys::Refuse).unwrap().remove(0);
        let table = [
            (
                "'True'",
                "True",
                "spec.conditions[0].requiredStatus: YAML reads this unquoted word as a boolean; put it in quotes: \"True\"",
            ),
            ("pool: a", "pool: yes", "spec.nodeSelector.matchLabels.pool: YAML reads this unquoted word as a boolean"),
            ("pool: a", "pool: 12", "spec.nodeSelector.matchLabels.pool: it must be text; put it in quotes: \"12\""),
            ("nodeSelector", "nodeSelecter", "spec.nodeSelecter: unknown field; did you mean nodeSelector?"),
            ("spec", "sepc", "sepc: unknown field; did you mean spec?"),
            ("NoSchedule", "noschedule", "spec.taint.effect: \"noschedule\" is not one of"),
            ("continuous", "continuous\n  holdAfter: 30", "spec.holdAfter: a duration needs a unit, as in 30s"),
            ("continuous", "continuous\n  dryRun: 'true'", "spec.dryRun: it must be true or false, without quotes"),
            ("Readiness", "Readines", "kind: \"NodeReadinesRule\" is unknown; did you mean NodeReadinessRule?"),
            (
                "readiness.node.x-k8s.io/v1alpha1\nkind: NodeReadinessRule",
                "nodereadiness.io/v1alpha1\nkind: NodeReadinessGateRule",
                "kind: NodeReadinessGateRule is upstream's old name; use NodeReadinessRule",
            ),
            ("v1alpha1", "v1", "apiVersion: it must be"),
            ("name: r", "name: R", "metadata.name"),
            ("pool: a", "", "spec.nodeSelector: nodeSelector must not be empty"),
        ];
        assert!(matches!(check(&read(RULE)), Ok(Object::Rule(_))));
        for (right, wrong, words) in table {
            let faults = check(&read(&RULE.replace(right, wrong))).err().unwrap_or_default();
            assert!(faults.len() == 1 && faults[0].starts_with(words), "{wrong}: {faults:?}");
        }
    }
}
