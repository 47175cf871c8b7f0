//! Divides an amount among siblings, exactly and rounding down.

use ethnum::I256;
use smallvec::SmallVec;

/// What a sibling brings to the division. The floor is at most the ceiling.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sibling {
    pub(super) weight: i128,
    pub(super) floor: i128,
    pub(super) ceiling: i128,
}

/// Gives each `clamp(x * weight, floor, ceiling)`, with the largest `x` at which all fit in `total`. Floors that
/// do not fit are scaled down in proportion.
///
/// `total` is below 2^95 and a weight below 2^32, so that their product fits.
pub(super) fn fill(total: i128, siblings: &[Sibling]) -> impl Iterator<Item = i128> {
    let floors: i128 = siblings.iter().map(|sibling| sibling.floor).sum();
    let level = (floors <= total).then(|| level(total, floors, siblings));
    siblings.iter().map(move |sibling| match level {
        None => (I256::from(total) * I256::from(sibling.floor) / I256::from(floors)).as_i128(),
        Some((_, 0)) => sibling.ceiling.min(total),
        Some((amount, weights)) => (amount * sibling.weight / weights).clamp(sibling.floor, sibling.ceiling),
    })
}

/// `x` as an amount over a sum of weights; that sum is 0 if every sibling reaches its ceiling.
fn level(total: i128, floors: i128, siblings: &[Sibling]) -> (i128, i128) {
    let ceiling = |sibling: &Sibling| sibling.ceiling.min(total);
    if siblings.iter().map(ceiling).sum::<i128>() <= total {
        return (0, 0);
    }
    // As `x` rises, a sibling leaves its floor and rises with it, until it stops at its ceiling.
    let mut marks: SmallVec<[(i128, i128, bool); 32]> = siblings
        .iter()
        .filter(|sibling| sibling.floor < ceiling(sibling))
        .flat_map(|sibling| {
            [(sibling.floor, sibling.weight, false), (ceiling(sibling), sibling.weight, true)]
        })
        .collect();
    marks.sort_unstable_by(|a, b| (a.0 * b.1).cmp(&(b.0 * a.1)));
    let (mut fixed, mut rising) = (floors, 0);
    for (bound, weight, stops) in marks {
        if bound.saturating_mul(rising) > (total - fixed) * weight {
            break;
        }
        (fixed, rising) =
            if stops { (fixed + bound, rising - weight) } else { (fixed - bound, rising + weight) };
    }
    (total - fixed, rising)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn siblings_get_their_weights_within_their_bounds() {
        let (huge, heavy) = (1 << 94, i128::from(u32::MAX));
        for (case, total, rows, expected) in [
            ("by weight", 40, vec![(3, 0, 99), (1, 0, 99)], vec![30, 10]),
            ("all are content", 40, vec![(3, 0, 5), (1, 2, 7)], vec![5, 7]),
            ("60 cpu", 600, vec![(1, 7, 7), (1, 150, 1000), (88, 0, 450)], vec![7, 150, 443]),
            ("floors scale down", 4, vec![(1, 6, 6), (1, 2, 2)], vec![3, 1]),
            ("floors fill it", 8, vec![(1, 6, 9), (9, 2, 9)], vec![6, 2]),
            ("rounded down", 10, vec![(1, 0, 99); 3], vec![3; 3]),
            (
                "huge floors",
                huge,
                vec![(1, huge, huge), (1, 3 * huge, 3 * huge)],
                vec![huge / 4, huge / 4 * 3],
            ),
            ("huge weights", huge, vec![(heavy, 0, huge << 20); 4], vec![huge / 4; 4]),
        ] {
            let siblings: Vec<_> =
                rows.into_iter().map(|(weight, floor, ceiling)| Sibling { weight, floor, ceiling }).collect();
            assert_eq!(fill(total, &siblings).collect::<Vec<_>>(), expected, "{case}");
        }
    }
}
