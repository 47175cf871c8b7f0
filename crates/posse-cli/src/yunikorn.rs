//! The commands for YuniKorn.

use std::io::Write;
use std::path::Path;

use posse_http::Site;
use posse_input::Source;
use posse_yunikorn::{Builder, Scheduler, Server};

use crate::args::Yunikorn;
use crate::error::Error;
use crate::service;

pub(crate) fn serve(args: Yunikorn) -> Result<(), Error> {
    let site = Site::new();
    let builder = Scheduler::builder().registry(posse_extender::registry()).site(site.clone());
    let builder = args.queues.into_iter().fold(builder, Builder::queues_file);
    let scheduler = args.config.into_iter().fold(builder, Builder::config_file).build()?;
    service::run(async {
        let server = match (&args.tls_cert, &args.tls_key, &args.tls_client_ca) {
            (Some(certificate), Some(key), Some(client_ca)) => {
                Server::bind_tls(args.listen, certificate, key, client_ca)
            }
            _ => Server::bind(args.listen),
        }?;
        let stop = service::stop_signal();
        let _ = writeln!(std::io::stdout(), "listening on {}", server.address());
        service::show(&site, args.http).await?;
        tokio::select! {
            served = server.serve(scheduler) => Ok(served?),
            () = stop => Ok(()),
        }
    })
}

pub(crate) fn is_its_file(path: &Path) -> Result<bool, Error> {
    Ok(posse_yunikorn::is_queues_file(Source::read(path)?.text()))
}
