//! Applications that come and go, and the queues that they are in.

use std::time::Duration;

use posse::{Change, Gang, Invalid, Name, Queue, Time};

use super::Partition;
use super::application::{Application, State};
use super::context::{check_id, time_of};
use super::placeholders::Reservation;
use super::timeout::Timeout;
use crate::amounts::each;
use crate::queues::{Applicant, QueueTree, Sort, is_forced};
use crate::si::event_record::{ChangeDetail, ChangeType, Type};
use crate::{Error, plugins, si};

/// YuniKorn waits for a victim's confirmation for ever.
const GRACE: Duration = Duration::from_hours(24 * 365);

impl Partition {
    pub(super) async fn add_application(&mut self, request: si::AddApplicationRequest) {
        let answer = self.identify(&request).await.and_then(|owner| self.admit(&request, owner));
        let change = if answer.is_ok() {
            (ChangeType::Add, ChangeDetail::AppNew)
        } else {
            (ChangeType::Remove, ChangeDetail::AppReject)
        };
        self.cx.outbox.record((Type::App, &request.application_id), change, "", &None);
        self.cx.outbox.answer_application(request.application_id, answer);
    }

    async fn identify(
        &mut self,
        request: &si::AddApplicationRequest,
    ) -> Result<si::UserGroupInformation, String> {
        let stated = request.ugi.as_ref();
        stated
            .filter(|stated| !stated.user.is_empty())
            .map(|stated| check_id("the user", &stated.user))
            .transpose()?;
        self.directory.identify(stated, is_forced(&request.tags), self.cx.tree.resolver, self.cx.now).await
    }

    fn admit(
        &mut self,
        request: &si::AddApplicationRequest,
        owner: si::UserGroupInformation,
    ) -> Result<(), String> {
        let (id, tags) = (Name::from(&request.application_id), &request.tags);
        check_id("applicationID", &id)?;
        if self.serials.contains_key(&id) {
            return Err("an application has this ID already".to_owned());
        }
        let si::UserGroupInformation { user, groups } = owner;
        let mut template = Gang::new(&id).user(&user).grace(GRACE).annotate(plugins::APPLICATION, &id);
        let level = |key| tags.get(key).filter(|level| !level.is_empty());
        template = level("posse.dev/required-topology").into_iter().fold(template, Gang::within);
        template = level("posse.dev/preferred-topology").into_iter().fold(template, Gang::prefer);
        template.check(&self.cx.config).map_err(|invalid| invalid.to_string())?;

        let applicant = Applicant { user: &user, groups: &groups, queue: &request.queue_name, tags };
        let queue = self.cx.tree.place(&applicant)?;
        self.enter_queue(&queue, &applicant, &request.placeholder_ask)?;

        // No two arrive in the same millisecond, so that `fifo` serves one's asks before the next one's.
        let last =
            self.applications.values().next_back().and_then(|last| last.template.info().stated_arrival());
        let arrived = self.cx.now.max(last.unwrap_or(Time::ZERO) + Duration::from_millis(1));
        template =
            self.cx.tree.group_of(&queue, &groups).into_iter().fold(template.arrived(arrived), Gang::group);
        let age = time_of(tags.get("yunikorn.apache.org/creationTime"))
            .map_or(Duration::ZERO, |time| self.cx.now - time);
        let is_exempt = tags.get("application.stateaware.disable").is_some_and(|flag| !flag.is_empty());
        self.last_serial += 1;
        let application = Application {
            id: id.clone(),
            serial: self.last_serial,
            template: template.queue(queue),
            groups,
            state: State::New,
            state_since: self.cx.now,
            asks: Default::default(),
            numbers: Default::default(),
            last_number: 0,
            reservation: Reservation::of(request),
            timeout: Timeout::of(request, age),
            gang: None,
            started: None,
            steps: if is_exempt { u32::MAX } else { 0 },
            may_start: false,
            contends_since: None,
            released: None,
            priorities: Default::default(),
        };
        self.serials.insert(id, self.last_serial);
        self.applications.insert(self.last_serial, application);
        Ok(())
    }

    /// Makes or updates an application's queue, and checks that its gang could run there.
    fn enter_queue(
        &mut self,
        queue: &Name,
        applicant: &Applicant<'_>,
        gang: &Option<si::Resource>,
    ) -> Result<(), String> {
        let is_new = !self.cx.tree.queues.contains_key(queue);
        let changed = self.cx.tree.prepare(queue, applicant)?;
        let checked = check_gang(&self.cx.tree, queue, gang);
        if is_new && checked.is_err() {
            self.cx.tree.prune(queue);
            return checked;
        }
        for path in &changed {
            let settings: Queue = self.cx.tree.queue_table(path, false).try_into().unwrap_or_default();
            self.cx.changes.push(Change::upsert_queue(path, settings));
            let change = match is_new {
                true => (ChangeType::Add, ChangeDetail::QueueDynamic),
                false => (ChangeType::Set, ChangeDetail::QueueMax),
            };
            self.cx.outbox.record((Type::Queue, path), change, "", &None);
        }
        if is_new {
            self.rules.follow(&self.cx.tree);
        } else if !changed.is_empty() {
            let neighbours = self.applications.values().filter(|other| other.queue() == queue);
            self.touched.extend(neighbours.map(|other| other.serial));
        }
        checked.map(|()| *self.in_queue.entry(queue.clone()).or_default() += 1)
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
        application.report_priorities(&mut self.cx);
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
            // As in YuniKorn, an application's group is settled only once it asks for something.
            for application in self.applications.values_mut().filter(|own| own.state == State::New) {
                let group = self.cx.tree.group_of(application.queue(), &application.groups);
                application.template = group.into_iter().fold(application.template.clone(), Gang::group);
            }
            self.touched.extend(self.applications.keys());
        }
        Ok(())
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
