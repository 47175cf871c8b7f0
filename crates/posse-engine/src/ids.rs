//! Ids that a folder has to hold without knowing what they stand for. None is ever used twice.

slotmap::new_key_type! {
    /// A gang in the record.
    pub(crate) struct GangId;
    /// Room or quota that is spoken for.
pub(crate) struct ClaimId;
/// What one plugin said of each node, in the verdict cache.
    pub(crate) struct VerdictsId;
}
