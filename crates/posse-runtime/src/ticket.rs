use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use posse_engine::api::{Change, ReleaseCause};
use posse_model::Name;
use posse_model::cluster::{PlacedTask, PlacementId};
use tokio::sync::{mpsc, watch};

use crate::{Call, Error, Posse};

/// What has happened to a placement.
#[derive(Debug, Default)]
pub(crate) struct Fate {
    pub(crate) interruption: Option<ReleaseCause>,
    /// Every task that has been evicted or stopped, in order.
    pub(crate) evicted: Vec<PlacedTask>,
    /// Whether no task is left.
    pub(crate) is_over: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Notice {
    Admitted,
    Placed { id: PlacementId, tasks: Arc<[PlacedTask]>, is_new: bool, fate: watch::Receiver<Fate> },
    Ended,
}

/// Follows one gang. Dropping it does not cancel the gang.
#[derive(Debug)]
pub struct Ticket {
    posse: Posse,
    gang: Name,
    notices: mpsc::UnboundedReceiver<Notice>,
    /// A placement that has been received and not handed out, or the end, which stays.
    next: Option<Notice>,
    was_admitted: bool,
}

impl Ticket {
    pub(crate) fn new(posse: Posse, gang: Name, notices: mpsc::UnboundedReceiver<Notice>) -> Self {
        Self { posse, gang, notices, next: None, was_admitted: false }
    }

    /// The gang's next placement, or `None` once it has ended. None is missed, however late this is called.
    ///
    /// A gang gets more than one if it grows, is repaired or starts over.
    ///
    /// # Errors
    /// [`Error::Stopped`].
    pub fn placed(&mut self) -> Call<'_, Option<Placement>> {
        Call::new(async {
            while self.next.is_none() {
                self.receive().await?;
            }
            Ok(match self.next.take_if(|next| !matches!(next, Notice::Ended)) {
                Some(Notice::Placed { id, tasks, is_new, fate }) => Some(Placement {
                    posse: self.posse.clone(),
                    gang: self.gang.clone(),
                    id,
                    tasks,
                    is_new,
                    fate,
                    told: Arc::default(),
                }),
                _ => None,
            })
        })
    }

    /// For a gang that waits for its tasks after [`Gang::admit_on`](posse_model::Gang::admit_on): `true` once it
    /// has been admitted or placed, and `false` if it ended before that.
    ///
    /// # Errors
    /// [`Error::Stopped`].
    pub fn admitted(&mut self) -> Call<'_, bool> {
        Call::new(async {
            while !self.was_admitted && self.next.is_none() {
                self.receive().await?;
            }
            Ok(self.was_admitted)
        })
    }

    async fn receive(&mut self) -> Result<(), Error> {
        let notice = self.notices.recv().await.ok_or(Error::Stopped)?;
        self.was_admitted |= !matches!(notice, Notice::Ended);
        self.next = Some(notice).filter(|notice| !matches!(notice, Notice::Admitted));
        Ok(())
    }

    /// The gang's name.
    pub fn gang(&self) -> &Name {
        &self.gang
    }

    /// Short for [`Change::stop`].
    pub fn stop(&self) -> Call<'_, ()> {
        self.posse.apply([Change::stop(&self.gang)])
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
    is_new: bool,
    fate: watch::Receiver<Fate>,
    /// How many evicted tasks have been handed out.
    told: Arc<AtomicUsize>,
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

    /// Whether posse chose these nodes after the ticket was made, so that the tasks have yet to be launched.
    ///
    /// It is `false` for tasks that the gang had before, and for those that the host adopted or swapped in.
    pub fn is_new(&self) -> bool {
        self.is_new
    }

    /// Returns when one of the tasks is evicted, or loses its node other than by finishing, or the gang ends; at once
    /// if that has already happened.
    ///
    /// # Errors
    /// [`Error::Stopped`].
    pub fn interrupted(&self) -> Call<'_, ReleaseCause> {
        let mut fate = self.fate.clone();
        Call::new(async move {
            let fate = fate.wait_for(|fate| fate.interruption.is_some()).await;
            fate.ok().and_then(|fate| fate.interruption).ok_or(Error::Stopped)
        })
    }

    /// Waits for tasks to be evicted or [stopped](Change::stop), and returns those that no earlier call has. Stop them, then release them.
    ///
    /// It returns none once the placement has no tasks left.
    ///
    /// # Errors
    /// [`Error::Stopped`].
    pub fn evicted(&self) -> Call<'_, Vec<PlacedTask>> {
        let mut receiver = self.fate.clone();
        Call::new(async move {
            let has_news =
                |fate: &Fate| fate.is_over || fate.evicted.len() > self.told.load(Ordering::Relaxed);
            let fate = receiver.wait_for(has_news).await.map_err(|_| Error::Stopped)?;
            Ok(fate.evicted
                [self.told.fetch_max(fate.evicted.len(), Ordering::Relaxed).min(fate.evicted.len())..]
                .to_vec())
        })
    }

    /// Short for [`Change::finish`]: ends the whole gang, with its other placements.
    pub fn finish(&self) -> Call<'_, ()> {
        self.posse.apply([Change::finish(&self.gang, self.id)])
    }

    /// Short for [`Change::fail`]: these tasks have failed, for the reason in `message`.
    pub fn fail(&self, message: &str) -> Call<'_, ()> {
        self.posse.apply([Change::fail(&self.gang, self.id, message)])
    }

    /// Short for [`Change::release_evicted`]: says that the evicted tasks have stopped. The others run on.
    pub fn release_evicted(&self) -> Call<'_, ()> {
        self.posse.apply([Change::release_evicted(&self.gang, self.id)])
    }

    /// Short for [`Change::release`]: hands these tasks back, to be placed again.
    pub fn release(&self) -> Call<'_, ()> {
        self.posse.apply([Change::release(&self.gang, self.id)])
    }
}
