//! The accounts as hosts read them.

use std::collections::{BTreeMap, BTreeSet};

use posse_model::config::Quota;
use posse_model::{Name, Total};

use super::amounts::total;
use super::balance::Balance;
use super::{Accounts, Dimension, Payer, QueueId};
use crate::api::{QueueResource, QueueStatus, Warning};

impl Accounts {
    /// Every queue, each followed by those below it.
    pub(crate) fn statuses(&mut self) -> Vec<QueueStatus> {
        let mut wants: Vec<BTreeMap<Dimension, i128>> = vec![BTreeMap::new(); self.queues.len()];
        self.ids().for_each(|queue| _ = self.divide(queue));
        for leaf in self.ids().filter(|queue| self[*queue].children.is_empty()) {
            for (queue, balance) in
                self.path(leaf).flat_map(|queue| self[leaf].balances.iter().map(move |b| (queue, b)))
            {
                // A task that runs in one pool still wants the others, and is no backlog there.
                let unmet =
                    |balance: &Balance| balance.below.ceiling - (balance.below.usage - balance.below.booked);
                let unmet = unmet(balance)
                    .min(self[leaf].balance(self.dimensions.whole(balance.dimension)).map_or(0, unmet));
                *wants[queue.0].entry(balance.dimension).or_default() += unmet.max(0);
            }
        }
        let mut warnings: BTreeMap<QueueId, Vec<Warning>> = BTreeMap::new();
        self.warnings()
            .into_iter()
            .chain(self.unmet_guarantees())
            .for_each(|(queue, warning)| warnings.entry(queue).or_default().push(warning));
        let (mut statuses, mut stack) = (Vec::new(), vec![QueueId::ROOT]);
        while let Some(queue) = stack.pop() {
            stack.extend(self[queue].children.iter().rev());
            if queue != QueueId::ROOT {
                statuses.push(self.status(
                    queue,
                    &wants[queue.0],
                    warnings.remove(&queue).unwrap_or_default(),
                ));
            }
        }
        statuses
    }

    fn status(
        &self,
        queue: QueueId,
        backlog: &BTreeMap<Dimension, i128>,
        warnings: Vec<Warning>,
    ) -> QueueStatus {
        let (account, settings) = (&self[queue], &self[queue].settings);
        let quotas = [&settings.guarantee, &settings.deserved, &settings.capability];
        let present =
            self[QueueId::ROOT].balances.iter().filter(|root| root.deserved > 0 || root.below.ceiling > 0);
        let names: BTreeSet<&Name> = present
            .filter_map(|root| self.dimensions.name(root.dimension))
            .chain(quotas.into_iter().flat_map(Quota::keys))
            .collect();
        let resource = |name: &Name| {
            let dimension = self.dimensions.find(name).unwrap_or(Dimension::UNKNOWN);
            let balance = account.balance(dimension);
            let (usage, booked) =
                balance.map_or((0, 0), |balance| (balance.below.usage, balance.below.booked));
            let headroom =
                self.headroom(&Payer::plain(queue), dimension) + self.reserve_below(queue, dimension);
            QueueResource {
                guarantee: settings.guarantee.get(name).copied().map(Total::from).unwrap_or_default(),
                stated: settings.deserved.get(name).copied().map(Total::from),
                capability: settings.capability.get(name).copied().map(Total::from),
                deserved: total(balance.map_or(0, |balance| balance.deserved)),
                usage: total(usage - booked),
                held: total(booked),
                real_capacity: total(usage + headroom),
                backlog: total(backlog.get(&dimension).copied().unwrap_or(0)),
            }
        };
        QueueStatus {
            name: account.name.clone(),
            parent: settings.parent.clone(),
            state: settings.state,
            weight: settings.weight,
            priority: settings.priority,
            lends: settings.lend,
            max_running: settings.max_running,
            running: account.running,
            waiting: account.gangs - account.running,
            resources: names.into_iter().map(|name| (name.clone(), resource(name))).collect(),
            warnings,
        }
    }

    /// What a parent's children hold unused, as far as the plain limits above them let them use it.
    fn reserve_below(&self, queue: QueueId, dimension: Dimension) -> i128 {
        let Some(balance) = self[queue].balance(dimension) else { return 0 };
        let unused = self.path(queue).filter_map(|above| {
            let balance = self[above].balance(dimension)?;
            Some(
                if above == QueueId::ROOT { balance.deserved } else { balance.capability }
                    - balance.below.usage,
            )
        });
        let beyond_headroom = unused.min().unwrap_or(0) - self.headroom(&Payer::plain(queue), dimension);
        (balance.below.claim - balance.below.usage).min(beyond_headroom).max(0)
    }
}
