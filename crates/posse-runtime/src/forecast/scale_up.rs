//! Finds the fewest nodes that would start each waiting gang, by adding nodes to a paused copy of the runtime.
//!
//! So the real filters, limits and search have their say. A gang that is given nodes is put on them, so that no room
//! is counted twice.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use posse_engine::api::{Change, GangNodes, Hopeless, NewNodes, Running, ScaleUp};
use posse_engine::{Answer, Fit, Query};
use posse_model::cluster::{Cluster, PlacedTask};
use posse_model::config::{NodeTemplate, Settings};
use posse_model::spec::GangSpec;
use posse_model::{Gang, Invalid, Name, Needs, Node, Quantity, Resources, Role};

use super::Moment;
use super::sites::{NEW, Site, Survey, size};
use crate::{Error, Posse, Result};

const MOST_GANGS: usize = 1000;
/// No gang is given more nodes of one template.
const MOST_NODES: u32 = 1 << 16;
/// Other queues' guarantees may take new nodes first. So many more than the gang has tasks are tried for that.
const NODES_FOR_GUARANTEES: u32 = 4096;
/// For a gang that no one template starts, so many pairs of sites are tried.
const PAIRS_TRIED: usize = 64;

/// A hopeless gang is told what stands in the way of so many templates.
const TEMPLATES_EXPLAINED: usize = 3;

pub(crate) async fn answer(moment: Moment) -> Result<ScaleUp> {
    let templates = Settings::of(moment.saved.record.config()).node_templates.clone();
    if templates.is_empty() {
        return Err(Error::Config(Invalid::new(
            "it has no `node_templates`, so nothing says which nodes can be added",
        )));
    }
    let (copy, _) = moment.copy(None, None).await?;
    copy.idle().await?;
    let Answer::Line(line) = copy.query(Query::Line).await? else { return Err(Error::Stopped) };
    let levels = copy.cluster().await?.levels().to_vec();
    let mut planner = Planner { copy, templates: &templates, levels, unserved: Vec::new(), serial: 0 };
    let mut answer = ScaleUp::default();
    for spec in line.iter().take(MOST_GANGS) {
        planner.serve(spec.clone(), &mut answer).await?;
    }
    answer.unexamined = line.iter().skip(MOST_GANGS).map(|spec| spec.info.name().clone()).collect();
    Ok(answer)
}

struct Planner<'a> {
    copy: Posse,
    templates: &'a BTreeMap<Name, NodeTemplate>,
    levels: Vec<Name>,
    /// The gangs so far that still wait. Their reservations hold against the later ones.
    unserved: Vec<Name>,
    serial: usize,
}

/// The nodes of a site that the copy has now.
struct Batch<'a> {
    site: Site<'a>,
    count: u32,
}

impl<'a> Planner<'a> {
    async fn serve(&mut self, mut spec: Arc<GangSpec>, answer: &mut ScaleUp) -> Result<()> {
        let name = spec.info.name().clone();
        let mut fit = self.fit(&name).await?;
        if let (Fit::NoAdmission, Some(gang)) = (&fit, with_equal_tasks(&spec)) {
            spec = Arc::new(gang.clone().into());
            let replaced = self.copy.apply([Change::forget(&name), Change::submit(gang)]).await;
            fit = if replaced.is_ok() { self.fit(&name).await? } else { Fit::Barred };
        }
        let lacks_room = matches!(fit, Fit::NoRoom | Fit::NoQuota);
        let batches = if lacks_room { self.find_nodes(&spec).await? } else { Vec::new() };
        if !batches.is_empty() {
            fit = self.fit(&name).await?;
        }
        let Fit::Fits(tasks) = fit else {
            if lacks_room {
                let mut hopeless = Hopeless::default();
                (hopeless.gang, hopeless.why) = (name.clone(), self.why_not(&spec).await?);
                answer.hopeless.push(hopeless);
            }
            self.unserved.push(name);
            return Ok(());
        };
        if !batches.is_empty() || tasks.iter().any(|task| task.node().starts_with(NEW)) {
            let mut needed = GangNodes::default();
            needed.nodes = batches.iter().map(|batch| self.describe(batch, &tasks)).collect();
            needed.gang = name.clone();
            answer.gangs.push(needed);
        }
        let place = |task: &PlacedTask| {
            let running = Running::on(task.node()).devices(task.devices().iter().copied());
            let running =
                if task.grants().is_empty() { running } else { running.grants(task.grants().to_vec()) };
            Change::adopt(&name, task.name(), running)
        };
        self.copy.apply(tasks.iter().map(place).collect::<Vec<_>>()).await
    }

    /// Leaves the nodes in the copy. Empty if none would do.
    async fn find_nodes(&mut self, spec: &GangSpec) -> Result<Vec<Batch<'a>>> {
        let (cluster, name) = (self.copy.cluster().await?, spec.info.name());
        let mut sites = Vec::new();
        for depth in self.depths(spec) {
            sites.extend(self.sites(spec, &cluster, depth)?.into_iter().flatten().flatten());
        }
        // A gang that needs no devices gets nodes that have some only if no others will do.
        let wants_devices = needs_of(spec).any(|needs| needs.main_devices().is_some());
        let wastes_devices = |site: &Site<'_>| !wants_devices && has_devices(&site.blank);
        // Of two templates that take as many nodes, the smaller is chosen.
        sites.sort_by_key(|site| (wastes_devices(site), size(&site.blank)));
        let mut best: Option<Batch<'a>> = None;
        for site in &sites {
            if best
                .as_ref()
                .is_some_and(|best| best.count == 1 || wastes_devices(site) != wastes_devices(&best.site))
            {
                break;
            }
            let mut batch = Batch { site: site.clone(), count: 0 };
            let fewest = self
                .fewest(spec, &mut batch, best.as_ref().map_or(MOST_NODES, |best| best.count - 1))
                .await?;
            self.resize(&mut batch, 0).await?;
            best = fewest.map(|count| Batch { count, ..batch }).or(best);
        }
        if let Some(Batch { site, count }) = best {
            let mut batch = Batch { site, count: 0 };
            self.resize(&mut batch, count).await?;
            return Ok(vec![batch]);
        }
        let mut all_needs = needs_of(spec);
        if all_needs.next().is_none_or(|first| all_needs.all(|other| other == first)) {
            return Ok(Vec::new());
        }
        let mut others: Vec<_> = self.sites(spec, &cluster, 0)?.into_iter().flatten().flatten().collect();
        others.sort_by_key(|site| (has_devices(&site.blank), size(&site.blank)));
        let pairs = sites.iter().flat_map(|main| others.iter().map(move |other| (main, other)));
        let pairs: Vec<_> =
            pairs.filter(|(main, other)| main.blank != other.blank).take(PAIRS_TRIED).collect();
        for (main, other) in pairs {
            let [mut main, mut other] = [main, other].map(|site| Batch { site: site.clone(), count: 0 });
            let most = other.site.room.min(minimum(spec)).min(MOST_NODES);
            self.resize(&mut other, most).await?;
            if self.fewest(spec, &mut main, MOST_NODES).await?.is_some()
                && self.fewest(spec, &mut other, most).await?.is_some()
                && matches!(self.fit(name).await?, Fit::Fits(_))
            {
                return Ok(vec![main, other]);
            }
            self.resize(&mut main, 0).await?;
            self.resize(&mut other, 0).await?;
        }
        Ok(Vec::new())
    }

    /// What stands in the way of each of the first templates, with as many of its nodes as could help.
    async fn why_not(&mut self, spec: &GangSpec) -> Result<String> {
        let (cluster, depth) = (self.copy.cluster().await?, self.depth_of(spec.info.required_level()));
        let sites = self.sites(spec, &cluster, depth)?;
        let mut causes = Vec::new();
        for (template, sites) in self.templates.keys().zip(sites).take(TEMPLATES_EXPLAINED) {
            let cause = match sites.map(|sites| sites.into_iter().max_by_key(|site| site.room)) {
                Ok(Some(site)) => {
                    let count = site.room.min(minimum(spec)).min(MOST_NODES);
                    let mut batch = Batch { site, count: 0 };
                    self.resize(&mut batch, count).await?;
                    let reason = self.copy.reasons_of([spec.info.name()]).await?.pop();
                    self.resize(&mut batch, 0).await?;
                    let reason = reason.map(|(_, reason)| reason.to_string()).unwrap_or_default();
                    format!("with {count} more, {reason}")
                }
                Ok(None) => continue,
                Err(cause) => cause.to_owned(),
            };
            causes.push(format!("{template}: {cause}"));
        }
        Ok(causes.join(". "))
    }

    fn depth_of(&self, level: Option<&Name>) -> usize {
        self.levels.iter().position(|known| Some(known) == level).map_or(0, |at| at + 1)
    }

    /// The depths at which it can matter where a gang's nodes are, deepest first: that of its required level, and
    /// any below it that a subgroup requires or a selector names.
    fn depths(&self, spec: &GangSpec) -> Vec<usize> {
        let required = self.depth_of(spec.info.required_level());
        let named = spec.roles.iter().flat_map(|role| role.named.iter().flat_map(|named| named.iter()));
        let subgroups = named.filter_map(|(_, task)| Some(&task.subgroup.as_deref()?.1));
        let subgroups = subgroups.chain(spec.roles.iter().filter_map(|role| role.subgroup.as_deref()));
        let selected = needs_of(spec).flat_map(Needs::selector).map(|test| Some(test.key()));
        let levels = subgroups.map(|subgroup| subgroup.level()).chain(selected);
        let depths: BTreeSet<usize> =
            levels.map(|level| self.depth_of(level).max(required)).chain([required]).collect();
        depths.into_iter().rev().collect()
    }

    /// For each template, its sites or why it has none.
    fn sites(
        &mut self,
        spec: &GangSpec,
        cluster: &Cluster,
        depth: usize,
    ) -> Result<Vec<Result<Vec<Site<'a>>, &'static str>>> {
        let status = self.copy.status(spec.info.name())?;
        let is_bound =
            |task: &&PlacedTask| spec.find_role(task.role()).is_some_and(|role| !spec.roles[role].anywhere);
        let anchor = status.tasks.iter().find(is_bound).and_then(|task| cluster.find(task.node()));
        let main = needs_of(spec)
            .find_map(Needs::main_devices)
            .or_else(|| needs_of(spec).next()?.requests().iter().next());
        let survey = Survey {
            cluster,
            depth,
            resource: main.map(|(name, _)| name),
            anchor: anchor.filter(|_| depth > 0 && depth == self.depth_of(spec.info.required_level())),
        };
        Ok(self.templates.iter().map(|template| survey.sites(template, &mut self.serial)).collect())
    }

    /// The fewest nodes of a batch, up to `most`, with which the gang fits. It leaves the batch at that size.
    async fn fewest(&self, spec: &GangSpec, batch: &mut Batch<'_>, most: u32) -> Result<Option<u32>> {
        let (name, tasks) = (spec.info.name(), minimum(spec));
        let most = most.min(batch.site.room).min(tasks.saturating_add(NODES_FOR_GUARANTEES));
        // With a node for each task, more room is of no use. More quota may be.
        let (mut too_few, mut enough) = (0, most.min(tasks));
        loop {
            self.resize(batch, enough).await?;
            match self.fit(name).await? {
                Fit::Fits(_) => break,
                Fit::NoQuota if enough < most => (too_few, enough) = (enough, most.min(2 * enough)),
                _ => return Ok(None),
            }
        }
        while too_few + 1 < enough {
            let middle = too_few.midpoint(enough);
            self.resize(batch, middle).await?;
            match self.fit(name).await? {
                Fit::Fits(_) => enough = middle,
                _ => too_few = middle,
            }
        }
        self.resize(batch, enough).await.map(|()| Some(enough))
    }

    async fn resize(&self, batch: &mut Batch<'_>, count: u32) -> Result<()> {
        let (site, before) = (&batch.site, std::mem::replace(&mut batch.count, count));
        let added = (before..count).map(|number| Change::upsert_node(site.node(number, &self.levels)));
        let removed = (count..before).rev().map(|number| Change::remove_node(site.node_name(number)));
        self.copy.apply(added.chain(removed).collect::<Vec<_>>()).await
    }

    async fn fit(&self, gang: &Name) -> Result<Fit> {
        match self.copy.query(Query::Fit(gang.clone(), self.unserved.clone())).await? {
            Answer::Fit(fit) => Ok(fit),
            _ => Err(Error::Stopped),
        }
    }

    fn describe(&self, Batch { site, count }: &Batch<'_>, tasks: &[PlacedTask]) -> NewNodes {
        let mut used: BTreeMap<(&Name, &Name), i64> = BTreeMap::new();
        let own: Vec<Name> = (0..*count).map(|number| site.node_name(number)).collect();
        let own: foldhash::HashSet<&Name> = own.iter().collect();
        for task in tasks.iter().filter(|task| own.contains(task.node())) {
            let is_listed =
                |name: &Name| site.blank.resources().get(name) > Quantity::ZERO && !site.blank.provides(name);
            for (resource, amount) in task.uses().iter().filter(|(name, _)| is_listed(name)) {
                *used.entry((resource, task.node())).or_default() += amount.thousandths();
            }
        }
        let mut nodes = site.answer(*count, &self.levels);
        for ((resource, _), amount) in used {
            let most = nodes.load.entry(resource.clone()).or_default();
            *most = Quantity::from_thousandths(amount).unwrap_or_default().max(*most);
        }
        nodes
    }
}

/// How many tasks a gang starts with.
fn minimum(spec: &GangSpec) -> u32 {
    spec.least_tasks().max(spec.roles.iter().map(|role| role.min()).sum())
}

fn needs_of(spec: &GangSpec) -> impl Iterator<Item = &Needs> {
    spec.roles.iter().flat_map(|role| {
        let named = role.named.iter().flat_map(|named| named.iter()).map(|(_, task)| Some(task));
        named.chain(role.named.is_none().then_some(None)).map(|task| &**role.needs_of(task))
    })
}

fn has_devices(node: &Node) -> bool {
    node.resources().devices().is_some() || !node.named_devices().is_empty()
}

/// A gang that has only stated its resources, with those split evenly among the tasks of its minimum.
fn with_equal_tasks(spec: &GangSpec) -> Option<Gang> {
    let (stated, tasks) = (spec.info.stated_resources()?, minimum(spec));
    let request = |role: Role, (name, all): (&Name, Quantity)| {
        let (all, tasks) = (all.thousandths().unsigned_abs(), u64::from(tasks));
        // A launcher among the tasks must not turn the workers' 8 GPUs into 7.5.
        let each = if Resources::DEVICE_NAMES.contains(&name.as_str()) {
            all.div_ceil(tasks * 1000) * 1000
        } else {
            all / tasks
        };
        role.request(name, Quantity::from_thousandths(each as i64).unwrap_or_default())
    };
    let mut bare = spec.clone();
    bare.roles.clear();
    Some(Gang::from(bare).role(stated.iter().fold(Role::new("task").replicas(tasks), request)))
}
