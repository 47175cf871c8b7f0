//! Tells at a glance which sleeping shapes cannot use a node. Many may wait that each name a few hosts.

use posse_model::NodeId;
use slotmap::SecondaryMap;

use crate::index::ShapeId;

const WORDS: usize = 8;
const BITS: usize = WORDS * u64::BITS as usize;

/// Some nodes, and all whose ids differ from theirs by a multiple of [`BITS`].
#[derive(Clone, Copy, Default)]
pub(super) struct NodeMask([u64; WORDS]);

impl NodeMask {
    pub(super) const ALL: Self = Self([u64::MAX; WORDS]);

    /// Many nodes would set most bits, so they are not all read.
    pub(super) fn of(mut nodes: impl Iterator<Item = NodeId>) -> Self {
        let mut mask = Self::default();
        for bit in nodes.by_ref().take(BITS / 16).map(|node| node.index() % BITS) {
            mask.0[bit / 64] |= 1 << (bit % 64);
        }
        if nodes.next().is_some() { Self::ALL } else { mask }
    }
}

/// For each shape that sleeps or has slept, a mask of the nodes that its filters may accept.
#[derive(Default)]
pub(super) struct NodeMasks(SecondaryMap<ShapeId, NodeMask>);

impl NodeMasks {
    pub(super) fn set(&mut self, shape: ShapeId, mask: NodeMask) {
        self.0.insert(shape, mask);
    }

    /// Adds nodes that the filters have yet to judge again.
    pub(super) fn widen_all(&mut self, changed: NodeMask) {
        for mask in self.0.values_mut() {
            mask.0.iter_mut().zip(changed.0).for_each(|(word, more)| *word |= more);
        }
    }

    /// The shapes that may accept one of these nodes. Those of them that no longer sleep are dropped.
    pub(super) fn meeting(&mut self, nodes: NodeMask, sleeps: impl Fn(ShapeId) -> bool) -> Vec<ShapeId> {
        let meets =
            |mask: &NodeMask| mask.0.iter().zip(nodes.0).fold(0, |all, (own, other)| all | own & other) != 0;
        let mut shapes: Vec<ShapeId> =
            self.0.iter().filter(|(_, mask)| meets(mask)).map(|(shape, _)| shape).collect();
        shapes.extract_if(.., |shape| !sleeps(*shape)).for_each(|shape| _ = self.0.remove(shape));
        shapes
    }
}
