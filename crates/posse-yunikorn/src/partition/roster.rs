//! Applications that come and go, and the queues that they are in.

use std::time::Duration;

use posse::{Change, Gang, Invalid, Name, Queue, Time};

use super::Partition;
use super::application::{Application, State};
use super::context::{check_id, time_of};
use super::placeholders::Reservation;
use crate::amounts::each;
use crate::queues::{Applicant, QueueTree, Sort};
use crate::si::event_record::{ChangeDetail, ChangeType, Type};
use crate::{Error, plugins, si};

/// YuniKorn waits for a victim's confirmation for ever.
const GRACE: Duration = Duration::from_hours(24 * 365);

impl Partition {
    pub(super) fn add_application(&mut self, request: si::AddApplicationRequest) {
        let answer = self.admit(&request);
        let change = if answer.is_ok() {
            (ChangeType::Add, ChangeDetail::AppNew)
        } else {
            (ChangeType::Remove, ChangeDetail::AppReject)
        };
        self.cx.outbox.record((Type::App, &request.application_id), change, "", &None);
        self.cx.outbox.answer_application(request.application_id, answer);
    }

    fn admit(&mut self, request: &si::AddApplicationRequest) -> Result<(), String> {
        let (id, tags) = (Name::from(&request.application_id), &request.tags);
        check_id("applicationID", &id)?;
        if self.serials.contains_key(&id) {
            return Err("an application has this ID already".to_owned());
        }
        let is_forced = tags
            .get("application.create.force")
            .is_some_and(|flag| ["true", "t", "1"].contains(&&*flag.to_lowercase()));
        let nobody =
            si::UserGroupInformation { user: "nobody".to_owned(), groups: vec!["nogroup".to_owned()] };
        let ugi = request.ugi.as_ref().filter(|ugi| !ugi.user.is_empty()).or(is_forced.then_some(&nobody));
        let si::UserGroupInformation { user, groups } = ugi.ok_or("it has no user")?;
        check_user(user, groups)?;

        let mut template = Gang::new(&id).user(user).grace(GRACE).annotate(plugins::APPLICATION, &id);
        let level = |key| tags.get(key).filter(|level| !level.is_empty());
        template = level("posse.dev/required-topology").into_iter().fold(template, Gang::within);
        template = level("posse.dev/preferred-topology").into_iter().fold(template, Gang::prefer);
        template.check(&self.cx.config).map_err(|invalid| invalid.to_string())?;

        let applicant = Applicant { user, groups, queue: &request.queue_name, tags, is_forced };
        let queue = self.cx.tree.place(&applicant)?;
        let created = self.cx.tree.create(&queue, &applicant)?;
        if let Err(cause) = check_gang(&self.cx.tree, &queue, &request.placeholder_ask) {
            created.first().map(|leaf| self.cx.tree.prune(leaf));
            return Err(cause);
        }
        for path in &created {
            let settings: Queue = self.cx.tree.queue_table(path, false).try_into().unwrap_or_default();
            self.cx.changes.push(Change::upsert_queue(path, settings));
            self.cx.outbox.record(
                (Type::Queue, path),
                (ChangeType::Add, ChangeDetail::QueueDynamic),
                "",
                &None,
            );
            self.rules.follow(&self.cx.tree);
        }
        *self.in_queue.entry(queue.clone()).or_default() += 1;

        // No two arrive in the same millisecond, so that `fifo` serves one's asks before the next one's.
        let last =
            self.applications.values().next_back().and_then(|last| last.template.info().stated_arrival());
        let arrived = self.cx.now.max(last.unwrap_or(Time::ZERO) + Duration::from_millis(1));
        template =
            self.cx.tree.group_of(&queue, groups).into_iter().fold(template.arrived(arrived), Gang::group);
        let age = time_of(tags.get("yunikorn.apache.org/creationTime"))
            .map_or(Duration::ZERO, |time| self.cx.now - time);
        let is_exempt = tags.get("application.stateaware.disable").is_some_and(|flag| !flag.is_empty());
        self.last_serial += 1;
        let application = Application {
            id: id.clone(),
            serial: self.last_serial,
            template: template.queue(queue),
            state: State::New,
            state_since: self.cx.now,
            asks: Default::default(),
            numbers: Default::default(),
            last_number: 0,
            reservation: Reservation::of(request, age),
            gang: None,
            started: None,
            steps: if is_exempt { u32::MAX } else { 0 },
            may_start: false,
            contends_since: None,
            released: None,
        };
        self.serials.insert(id, self.last_serial);
        self.applications.insert(self.last_serial, application);
        Ok(())
    }

    pub(super) fn remove_application(&mut self, id: &str) {
        if let Some(serial) = self.serials.get(id).copied() {
            self.end_application(serial);
            // Others may start in its place.
            self.touched.insert(serial);
        }
    }

    pub(super) fn end_application(&mut self, serial: u64) {
        let Some(mut application) = self.applications.remove(&serial) else { return };
        for number in application.numbers_of(|_| true) {
            application.stop(number, "its application was removed", &mut self.cx);
        }
        application.forget_gang(&mut self.cx);
        self.serials.remove(&application.id);
        self.cx.alarms.retain(|(_, of)| *of != serial);
        self.cx.outbox.record(
            (Type::App, &application.id),
            (ChangeType::Remove, ChangeDetail::DetailsNone),
            "",
            &None,
        );
        let queue = application.queue();
        match self.in_queue.remove(queue) {
            Some(count @ 2..) => drop(self.in_queue.insert(queue.clone(), count - 1)),
            _ => self.cx.changes.extend(self.cx.tree.prune(queue).into_iter().map(Change::remove_queue)),
        }
    }

    pub(super) async fn configure(
        &mut self,
        tree: Option<Box<QueueTree>>,
        commits: bool,
    ) -> Result<(), Error> {
        let refuse = |cause: &str| Invalid::new(format!("partition {}: {cause}", self.cx.name));
        let Some(mut tree) = tree else {
            let is_empty = self.applications.is_empty() && self.cx.nodes.is_empty();
            return if is_empty {
                Ok(())
            } else {
                Err(refuse("it cannot go while it has nodes or applications").into())
            };
        };
        tree.inherit(&self.cx.tree, self.in_queue.keys()).map_err(|cause| refuse(&cause))?;
        tree.check_inherited().map_err(|cause| refuse(&cause))?;
        if commits {
            self.rules.follow(&tree);
            self.posse.reload(self.cx.settings.config(&tree)?).await?;
            self.cx.tree = *tree;
            self.touched.extend(self.applications.keys());
        }
        Ok(())
    }
}

/// As in YuniKorn, the form of a name matters only where groups come with it.
fn check_user(user: &str, groups: &[String]) -> Result<(), String> {
    check_id("the user", user)?;
    let is_valid = user.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && user
            .strip_suffix('$')
            .unwrap_or(user)
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || ":#/_.@-".contains(c));
    match is_valid || groups.is_empty() {
        true => Ok(()),
        false => Err(format!("the user `{user}` is not a letter or _, and then letters, digits and :#/_.@-")),
    }
}

/// Refuses a gang that its queues could never hold, and as YuniKorn does, one in a queue that sorts `fair`.
fn check_gang(tree: &QueueTree, queue: &str, total: &Option<si::Resource>) -> Result<(), String> {
    let is_fair = tree.queues.get(queue).is_some_and(|queue| queue.properties.sort == Sort::Fair);
    if is_fair && each(total).any(|(_, amount)| amount != 0) {
        return Err(format!("the queue {queue} sorts fair, and a gang needs one that sorts fifo"));
    }
    for (name, amount) in each(total) {
        if amount < 0 {
            return Err(format!("placeholderAsk has a negative amount of {name}"));
        }
        let mut maxima =
            tree.path(queue).filter_map(|(path, queue)| Some((path, queue.quota.limit.max.get(name)?)));
        if let Some((path, max)) = maxima.find(|(_, max)| **max < amount) {
            return Err(format!(
                "placeholderAsk has {amount} {name}, which is above the max {max} of the queue {path}"
            ));
        }
    }
    Ok(())
}
