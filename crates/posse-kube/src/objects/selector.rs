//! Label selectors and node selectors, read into posse's requirements.

use posse::{Labels, Name, Requirement};
use serde::Deserialize;

use super::{labels, nullable};

/// The label under which posse knows a node's `metadata.name`.
pub(crate) const NODE_NAME: &str = "posse.dev/node-name";

#[derive(Deserialize)]
struct Expression {
    key: Name,
    operator: Operator,
    #[serde(default, deserialize_with = "nullable")]
    values: Vec<Name>,
}

#[derive(Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

impl From<Expression> for Requirement {
    fn from(Expression { key, operator, values }: Expression) -> Self {
        let bound = if let [value] = &values[..] { value.parse().ok() } else { None };
        match (operator, bound) {
            (Operator::In, _) => Self::one_of(key, values),
            (Operator::NotIn, _) => Self::none_of(key, values),
            (Operator::Exists, _) => Self::exists(key),
            (Operator::DoesNotExist, _) => Self::absent(key),
            (Operator::Gt, Some(bound)) => Self::above(key, bound),
            (Operator::Lt, Some(bound)) => Self::below(key, bound),
            // As in kube-scheduler, a bound that is no number is met by nothing.
            (Operator::Gt | Operator::Lt, None) => Self::one_of::<Name>(key, []),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Written {
    #[serde(deserialize_with = "labels")]
    match_labels: Labels,
    #[serde(deserialize_with = "nullable")]
    match_expressions: Vec<Expression>,
    #[serde(deserialize_with = "nullable")]
    match_fields: Vec<Expression>,
}

/// Requirements that all have to be met. A term of a node selector is read as one too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "Written")]
pub(crate) struct LabelSelector(pub(crate) Vec<Requirement>);

impl From<Written> for LabelSelector {
    fn from(written: Written) -> Self {
        let labels = written.match_labels.iter().map(|(key, value)| Requirement::one_of(key, [value]));
        let fields =
            written.match_fields.into_iter().map(|field| Expression { key: NODE_NAME.into(), ..field });
        Self(labels.chain(written.match_expressions.into_iter().chain(fields).map(Into::into)).collect())
    }
}

impl LabelSelector {
    pub(crate) fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.is_met_by(labels))
    }
}

/// Terms of which one has to be met. An empty term is met by no node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(crate) struct NodeSelector {
    #[serde(rename = "nodeSelectorTerms", deserialize_with = "nullable")]
    pub(crate) terms: Vec<LabelSelector>,
}

impl NodeSelector {
    pub(crate) fn matches(&self, labels: &Labels) -> bool {
        self.terms.iter().any(|term| !term.0.is_empty() && term.matches(labels))
    }
}
