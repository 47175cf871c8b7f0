//! What a gang's queue allows it, so that nobody gains by a high priority or a false estimate.

use std::time::Duration;

use super::{Edit, GangSpec};
use crate::{Invalid, Seconds};

/// What a leaf queue and its ancestors say of each gang.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Caps {
    pub(crate) max_priority: Option<i32>,
    pub(crate) default_time_limit: Option<Duration>,
    pub(crate) max_time_limit: Option<Duration>,
}

impl Caps {
    /// Whether every gang gets a time limit.
    pub fn limits_time(&self) -> bool {
        self.default_time_limit.or(self.max_time_limit).is_some()
    }
}

impl GangSpec {
    /// Lowers the priority to the cap.
    pub fn cap_priority(&mut self, caps: &Caps) {
        if let Some(cap) = caps.max_priority.filter(|cap| *cap < self.info.priority()) {
            self.edit_info(|gang| gang.priority(cap));
        }
    }

    /// Gives the gang a time limit, if its queue has any, and plans with that in place of its estimate.
    ///
    /// A gang that says it needs more than the longest is refused, since cutting it short would waste its work.
    pub fn take_time_limits(&mut self, caps: &Caps) -> Result<(), Invalid> {
        let Some(default) = caps.default_time_limit.or(caps.max_time_limit) else { return Ok(()) };
        let (key, limit) = match self.info.time_limit() {
            Some(stated) => ("time_limit", stated),
            None => ("estimate", default.max(self.info.estimate().unwrap_or_default())),
        };
        if let Some(longest) = caps.max_time_limit.filter(|longest| *longest < limit) {
            let (queue, limit, longest) = (self.info.queue(), Seconds(limit), Seconds(longest));
            let cause = format!("{limit} is above {longest}, the longest time limit in the queue `{queue}`");
            return Err(Invalid::new(cause).under(key));
        }
        self.edit_info(|gang| gang.set_rare(|rare| (rare.time_limit, rare.estimate) = (Some(limit), None)));
        Ok(())
    }

    /// Holds a gang that has just had this edit to the caps of the queue that it is now in.
    pub fn cap_after(&mut self, edit: &Edit, caps: &Caps) -> Result<(), Invalid> {
        match edit {
            Edit::Amend(_) => self.cap_priority(caps),
            Edit::Set(setting) => {
                if setting.estimate.flatten().is_some() && caps.limits_time() {
                    let cause = "its queue plans with the time limit; set `time_limit` instead";
                    return Err(Invalid::new(cause).under("estimate"));
                }
                if setting.queue.is_some() || setting.priority.is_some() {
                    self.cap_priority(caps);
                }
                if setting.queue.is_some() || setting.time_limit.is_some() {
                    self.take_time_limits(caps)?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}
