use std::fmt;

use crate::{Invalid, Name};

/// What a taint does to tasks that do not tolerate it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Effect {
    /// They are not placed on the node.
    NoSchedule,
    /// They may still be placed on the node.
    PreferNoSchedule,
    /// They are not placed on the node. posse does not move those that already run there.
    NoExecute,
}

const EFFECTS: [(&str, Effect); 3] = [
    ("NoSchedule", Effect::NoSchedule),
    ("PreferNoSchedule", Effect::PreferNoSchedule),
    ("NoExecute", Effect::NoExecute),
];

/// A mark that keeps tasks off a node. It converts from `key[=value]:effect`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Taint {
    key: Name,
    value: Name,
    effect: Effect,
}

impl Taint {
    /// The key.
    pub fn key(&self) -> &Name {
        &self.key
    }

    /// The value, which may be empty.
    pub fn value(&self) -> &Name {
        &self.value
    }

    /// The effect.
    pub fn effect(&self) -> Effect {
        self.effect
    }
}

impl TryFrom<&str> for Taint {
    type Error = Invalid;

    fn try_from(text: &str) -> Result<Self, Invalid> {
        let Toleration { key, value, effect } = text.try_into()?;
        let effect = effect
            .ok_or_else(|| Invalid::new("a taint ends with its effect, as in `key=value:NoSchedule`"))?;
        Ok(Self { key, value: value.unwrap_or_default(), effect })
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{:?}", self.key, self.value, self.effect)
    }
}

/// Leave to ignore taints. It converts from `key[=value][:effect]`.
///
/// A part that is left out matches anything, and so does the key `*`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Toleration {
    key: Name,
    value: Option<Name>,
    effect: Option<Effect>,
}

impl Toleration {
    /// Whether this covers `taint`.
    pub fn tolerates(&self, taint: &Taint) -> bool {
        (self.key == "*" || self.key == taint.key)
            && self.value.as_ref().is_none_or(|value| *value == taint.value)
            && self.effect.is_none_or(|effect| effect == taint.effect)
    }
}

impl TryFrom<&str> for Toleration {
    type Error = Invalid;

    fn try_from(text: &str) -> Result<Self, Invalid> {
        let (pair, effect) =
            text.split_once(':').map_or((text, None), |(pair, effect)| (pair, Some(effect.trim())));
        let (key, value) =
            pair.split_once('=').map_or((pair, None), |(key, value)| (key, Some(value.trim().into())));
        let effect = effect.map(|effect| {
            let found = EFFECTS.iter().find(|(name, _)| *name == effect).map(|(_, effect)| *effect);
            found.ok_or_else(|| Invalid::unknown("taint effect", effect, EFFECTS.map(|(name, _)| name)))
        });
        let key = Name::from(key.trim());
        key.check()?;
        Ok(Self { key, value, effect: effect.transpose()? })
    }
}

impl fmt::Display for Toleration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.key)?;
        self.value.iter().try_for_each(|value| write!(f, "={value}"))?;
        self.effect.iter().try_for_each(|effect| write!(f, ":{effect:?}"))
    }
}
