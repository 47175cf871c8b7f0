//! The copy's only host. It sits in the node cache, so that an instant costs no message to another thread.

use posse_engine::api::Forecast;
use posse_engine::{Answer, Foresight, Premises, Query, Record};
use posse_model::Time;
use tokio::sync::oneshot;

use crate::Result;
use crate::error::refused;

/// What a copy is started for.
pub(crate) struct Errand {
    pub(super) premises: Premises,

    /// Whether the original is on the wall clock, on which a moment later always comes.
    pub(crate) is_in_real_time: bool,
    pub(super) reply: oneshot::Sender<Forecast>,
}

pub(crate) struct Player {
    foresight: Foresight,
    reply: oneshot::Sender<Forecast>,
}

impl Player {
    pub(crate) fn begin(record: &mut Record, Errand { premises, reply, .. }: Errand) -> Result<Box<Self>> {
        let foresight = Foresight::begin(record, premises).map_err(refused)?;
        Ok(Box::new(Self { foresight, reply }))
    }

    pub(crate) fn follow(&mut self, record: &mut Record, answers: &[(u64, Answer)]) {
        self.foresight.follow(record);
        if let [(_, Answer::Reasons(reasons))] = answers {
            self.foresight.follow_reasons(reasons);
        }
    }

    /// What it has to know before it plays on.
    pub(crate) fn question(&mut self) -> Option<Query> {
        Some(Query::Reasons(Some(self.foresight.doubtful_gangs()?)))
    }

    /// Moves the record on to its next instant, or else sends the forecast and ends.
    pub(crate) fn play_on(
        mut self: Box<Self>,
        record: &mut Record,
        timer: Option<Time>,
    ) -> Option<Box<Self>> {
        if !self.reply.is_closed() && self.foresight.advance(record, timer) {
            return Some(self);
        }
        let _ = self.reply.send(self.foresight.finish());
        None
    }
}
