use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::device::DeviceRequestForm;
use super::is_default;
use crate::config::AnyOf;
use crate::relations::Relations;
use crate::selector::Test;
use crate::{DeviceRule, Invalid, Name, Needs, Quantity, Requirement};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NeedsForm {
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) requests: BTreeMap<Name, Quantity>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) devices: Vec<DeviceRequestForm>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) device_rules: Vec<DeviceRule>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) selector: BTreeMap<Name, AnyOf>,
    /// Requirements that `selector` cannot state.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) require: Vec<Requirement>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) affinity: Vec<Vec<Expression>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) tolerations: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) annotations: BTreeMap<Name, Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) relations: Option<Box<Relations>>,
}

impl NeedsForm {
    pub(super) fn of(needs: &Needs) -> Result<Self, Invalid> {
        needs.flaw.check()?;
        let (selector, require) = split_selector(needs.selector());
        let term = |term: &Vec<Requirement>| term.iter().map(Expression::of).collect();
        Ok(Self {
            requests: needs.plain_requests().iter().map(|(name, amount)| (name.clone(), amount)).collect(),
            require: require.to_vec(),
            devices: needs.device_requests().iter().map(DeviceRequestForm::of).collect::<Result<_, _>>()?,
            device_rules: needs.device_rules().to_vec(),
            selector,
            affinity: needs.affinity_terms().iter().map(term).collect::<Result<_, _>>()?,
            tolerations: needs.tolerations().iter().map(ToString::to_string).collect(),
            annotations: needs.annotations().to_map(),
            relations: needs.relations.clone(),
        })
    }

    pub(super) fn build_one(self) -> Result<Needs, Invalid> {
        let selector = self.selector.into_iter().map(|(key, values)| Requirement::one_of(key, values.0));
        let mut needs = selector.chain(self.require).fold(Needs::new(), Needs::require);
        needs = self.requests.into_iter().fold(needs, |needs, (name, amount)| needs.request(name, amount));
        needs = self.tolerations.iter().fold(needs, |needs, toleration| needs.tolerate(toleration.as_str()));
        needs = self.annotations.into_iter().fold(needs, |needs, (key, value)| needs.annotate(key, value));
        for (at, term) in self.affinity.iter().enumerate() {
            let term = term.iter().map(Expression::build_one).collect::<Result<Vec<_>, _>>();
            needs = needs.affinity(term.map_err(|invalid| invalid.under_item("affinity", at))?);
        }
        for (at, request) in self.devices.iter().enumerate() {
            needs = needs.device(request.build_one().map_err(|invalid| invalid.under_item("devices", at))?);
        }
        needs = self.device_rules.into_iter().fold(needs, Needs::device_rule);
        needs.relations = self.relations;
        // Tags are looked up in a sorted list.
        needs.relations.iter_mut().for_each(|relations| relations.tags.sort_unstable());
        Ok(needs)
    }
}

/// The first requirements as a table, and the rest. A table is read in the order of its keys, so it takes
/// requirements only while they are in that order.
pub(super) fn split_selector(requirements: &[Requirement]) -> (BTreeMap<Name, AnyOf>, &[Requirement]) {
    let mut table: BTreeMap<Name, AnyOf> = BTreeMap::new();
    for requirement in requirements {
        let is_in_order = table.last_key_value().is_none_or(|(last, _)| last < requirement.key());
        let Some(values) = requirement.values().filter(|_| is_in_order) else { break };
        table.insert(requirement.key().clone(), AnyOf(values.to_vec()));
    }
    let rest = &requirements[table.len()..];
    (table, rest)
}

/// A condition on a node's label, as in Kubernetes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct Expression {
    key: Name,
    operator: Operator,
    #[serde(skip_serializing_if = "Option::is_none")]
    values: Option<Vec<Name>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

impl Expression {
    pub(super) fn of(requirement: &Requirement) -> Result<Self, Invalid> {
        let number = |bound: &i64| Some(vec![bound.to_string().into()]);
        let (operator, values) = match (&requirement.test, requirement.is_negated()) {
            (Test::OneOf(values), false) => (Operator::In, Some(values.clone())),
            (Test::OneOf(values), true) => (Operator::NotIn, Some(values.clone())),
            (Test::Exists, false) => (Operator::Exists, None),
            (Test::Exists, true) => (Operator::DoesNotExist, None),
            (Test::Above(bound), _) => (Operator::Gt, number(bound)),
            (Test::Below(bound), _) => (Operator::Lt, number(bound)),
        };
        Ok(Self { key: requirement.key().clone(), operator, values })
    }

    pub(super) fn build_one(&self) -> Result<Requirement, Invalid> {
        let Self { key, operator, values } = self;
        let bound = if let Some([value]) = values.as_deref() { value.parse().ok() } else { None };
        let wanted = match (operator, values.as_deref(), bound) {
            (Operator::In, Some(values), _) => return Ok(Requirement::one_of(key, values)),
            (Operator::NotIn, Some(values), _) => return Ok(Requirement::none_of(key, values)),
            (Operator::Exists, None | Some([]), _) => return Ok(Requirement::exists(key)),
            (Operator::DoesNotExist, None | Some([]), _) => return Ok(Requirement::absent(key)),
            (Operator::Gt, _, Some(bound)) => return Ok(Requirement::above(key, bound)),
            (Operator::Lt, _, Some(bound)) => return Ok(Requirement::below(key, bound)),
            (Operator::In | Operator::NotIn, ..) => "at least one value",
            (Operator::Exists | Operator::DoesNotExist, ..) => "no values",
            (Operator::Gt | Operator::Lt, ..) => "one whole number",
        };
        Err(Invalid::new(format!("the operator {operator:?} on `{key}` takes {wanted}")))
    }
}
