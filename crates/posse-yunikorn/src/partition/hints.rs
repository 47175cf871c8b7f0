//! Tells the resource manager of the asks that more nodes would help.

use posse::Reason;

use super::ask::Ask;
use super::offers::owner;
use super::{Delivery, Partition};
use crate::si::UpdateContainerSchedulingStateRequest;
use crate::si::update_container_scheduling_state_request::SchedulingState;

fn is_unhinted(ask: &Ask) -> bool {
    ask.is_pending() && ask.offered.is_some() && !ask.is_hinted && ask.required_node.is_none()
}

impl Partition {
    pub(super) async fn send_hints(&mut self) -> posse::Result<()> {
        if !std::mem::take(&mut self.has_news)
            || !self.applications.values().any(|own| own.asks.values().any(is_unhinted))
        {
            return Ok(());
        }
        for (gang, reason) in self.posse.reasons().await? {
            self.has_news |= matches!(reason, Reason::AwaitingPlugin { .. } | Reason::PluginFailed { .. });
            let Some((serial, key)) = owner(&gang).filter(|_| reason.would_more_nodes_help()) else {
                continue;
            };
            let Some(application) = self.applications.get_mut(&serial) else { continue };
            let numbers = match key {
                Some(key) => application.numbers.get(key).copied().into_iter().collect(),
                None => application.numbers_of(|ask| application.is_in_gang(ask)),
            };
            for number in numbers {
                let Some(ask) = application.asks.get_mut(&number).filter(|ask| is_unhinted(ask)) else {
                    continue;
                };
                ask.is_hinted = true;
                self.cx.outbox.send(Delivery::ContainerState(UpdateContainerSchedulingStateRequest {
                    application_id: application.id.to_string(),
                    allocation_key: ask.key.to_string(),
                    state: SchedulingState::Failed.into(),
                    reason: reason.to_string(),
                }));
            }
        }
        Ok(())
    }
}
