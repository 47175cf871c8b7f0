use std::sync::Arc;

use posse_engine::api::{Change, ReleaseCause};
use posse_model::Name;
use posse_model::cluster::{PlacedTask, PlacementId};
use tokio::sync::{mpsc, watch};

use crate::{Call, Error, Posse};

#[derive(Clone)]
pub(crate) enum Notice {
    Placed { id: PlacementId, tasks: Arc<[PlacedTask]>, interruption: watch::Receiver<Option<ReleaseCause>> },
    Ended,
}

/// Follows one gang. Dropping it does not cancel the gang.
#[derive(Debug)]
pub struct Ticket {
    posse: Posse,
    gang: Name,
    /// `None` once the gang has ended.
    notices: Option<mpsc::UnboundedReceiver<Notice>>,
}

impl Ticket {
    pub(crate) fn new(posse: Posse, gang: Name, notices: mpsc::UnboundedReceiver<Notice>) -> Self {
        Self { posse, gang, notices: Some(notices) }
    }

    /// The gang's next placement, or `None` once it has ended. None is missed, however late this is called.
    ///
    /// A gang gets more than one if it grows, is repaired or starts over.
    ///
    /// # Errors
    /// [`Error::Stopped`].
    pub fn placed(&mut self) -> Call<'_, Option<Placement>> {
        Call::new(async {
            let Some(notices) = &mut self.notices else { return Ok(None) };
            match notices.recv().await.ok_or(Error::Stopped)? {
                Notice::Placed { id, tasks, interruption } => Ok(Some(Placement {
                    posse: self.posse.clone(),
                    gang: self.gang.clone(),
                    id,
                    tasks,
                    interruption,
                })),
                Notice::Ended => {
                    self.notices = None;
                    Ok(None)
                }
            }
        })
    }

    /// The gang's name.
    pub fn gang(&self) -> &Name {
        &self.gang
    }

    /// Short for [`Change::cancel`].
    pub fn cancel(&self) -> Call<'_, ()> {
        self.posse.apply([Change::cancel(&self.gang)])
    }
}

/// Tasks that were given nodes together.
#[derive(Clone, Debug)]
pub struct Placement {
    posse: Posse,
    gang: Name,
    id: PlacementId,
    tasks: Arc<[PlacedTask]>,
    interruption: watch::Receiver<Option<ReleaseCause>>,
}

impl Placement {
    /// The id that news of these tasks must quote.
    pub fn id(&self) -> PlacementId {
        self.id
    }

    /// The tasks, with their nodes and devices.
    pub fn tasks(&self) -> &[PlacedTask] {
        &self.tasks
    }

    /// Returns when one of the tasks loses its node other than by finishing, or the gang ends; at once if that
    /// has already happened.
    ///
    /// # Errors
    /// [`Error::Stopped`].
    pub fn interrupted(&self) -> Call<'_, ReleaseCause> {
        let mut interruption = self.interruption.clone();
        Call::new(async move {
            interruption.wait_for(Option::is_some).await.ok().and_then(|cause| *cause).ok_or(Error::Stopped)
        })
    }

    /// Short for [`Change::finish`]: ends the gang.
    pub fn finish(&self) -> Call<'_, ()> {
        self.posse.apply([Change::finish(&self.gang, self.id)])
    }

    /// Short for [`Change::release`]: hands these tasks back, to be placed again.
    pub fn release(&self) -> Call<'_, ()> {
        self.posse.apply([Change::release(&self.gang, self.id)])
    }
}
