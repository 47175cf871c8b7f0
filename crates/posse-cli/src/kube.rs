//! The commands for Kubernetes.

use std::path::{Path, PathBuf};

use posse_http::Site;
use posse_kube::{Dump, Scheduler};

use crate::args::{Common, Kube};
use crate::error::Error;
use crate::service;

pub(crate) fn schedule(args: Kube) -> Result<(), Error> {
    let mut scheduler = args.scheduler_name.into_iter().fold(Scheduler::new(), Scheduler::scheduler_name);
    scheduler = args.kubeconfig.into_iter().fold(scheduler, Scheduler::kubeconfig);
    scheduler = args.config.into_iter().fold(scheduler, Scheduler::config_file);
    scheduler = args.lease_name.into_iter().fold(scheduler, Scheduler::lease_name);
    scheduler = args.lease_namespace.into_iter().fold(scheduler, Scheduler::lease_namespace);
    scheduler = args.lease_duration.map(|time| time.0).into_iter().fold(scheduler, Scheduler::lease_duration);
    scheduler = args.health.into_iter().fold(scheduler, Scheduler::health);
    service::run(async {
        let (site, stop) = (Site::new(), service::stop_signal());
        service::show(&site, args.http).await?;
        Ok(scheduler.site(site).run(stop).await?)
    })
}

pub(crate) fn dump(
    path: PathBuf,
    scheduler_names: Vec<String>,
    config: Option<&Path>,
    common: &Common,
) -> Dump {
    let dump = scheduler_names.into_iter().fold(Dump::new(path), Dump::scheduler_name);
    common.threads.into_iter().fold(config.into_iter().fold(dump, Dump::config_file), Dump::threads)
}
