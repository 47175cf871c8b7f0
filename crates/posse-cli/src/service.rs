//! What the commands that serve have in common.

use std::io::Write;
use std::net::SocketAddr;
use std::path::Path;

use posse_http::{Server, Site, Tokens};
use posse_serve::{Builder, Service};

use crate::args::Serve;
use crate::error::Error;
use crate::output::{print, warn};

/// Runs a service on this thread.
pub(crate) fn run<T>(service: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(Error::failure)?
        .block_on(service)
}

/// One that is not text is passed on to be refused, and never taken for none.
pub(crate) fn token() -> Option<String> {
    std::env::var_os("POSSE_TOKEN").map(|token| token.to_string_lossy().into_owned())
}

pub(crate) fn serve(args: Serve) -> Result<(), Error> {
    let builder = Service::builder().registry(posse_extender::registry());
    let builder =
        args.config.into_iter().fold(args.data.iter().fold(builder, Builder::data), Builder::config_file);
    run(async {
        let (stop, service) = (stop_signal(), builder.open().await?);
        if args.data.is_none() {
            warn(&["without --data, nodes and gangs are lost when the process ends".to_owned()]);
        }
        listen(args.listen, service.router(), service.tokens(), "listening on").await?;
        Ok(service.run(stop).await?)
    })
}

pub(crate) fn backup(data: &Path, file: &Path) -> Result<(), Error> {
    posse_serve::backup(data, file)?;
    print(|out| writeln!(out, "The record in {} is copied to {}.", data.display(), file.display()))
}

pub(crate) fn restore(data: &Path, file: &Path, without_log: bool) -> Result<(), Error> {
    let restore = if without_log { posse_serve::restore_without_log } else { posse_serve::restore };
    let before = restore(data, file)?;
    print(|out| {
        writeln!(out, "The record in {} is now that of {}.", data.display(), file.display())?;
        before.iter().try_for_each(|folder| writeln!(out, "The one before is in {}.", folder.display()))
    })
}

/// Serves a site beside the command's own work, if an address is given.
pub(crate) async fn show(site: &Site, address: Option<SocketAddr>) -> Result<(), Error> {
    match address {
        Some(address) => listen(address, site.router(), Tokens::default(), "dashboard on").await,
        None => Ok(()),
    }
}

async fn listen(address: SocketAddr, router: axum::Router, tokens: Tokens, what: &str) -> Result<(), Error> {
    let server = Server::bind(address, token().as_deref()).await?;
    let _ = writeln!(std::io::stdout(), "{what} http://{}", server.address());
    tokio::spawn(server.accept(tokens).serve(router));
    Ok(())
}

#[cfg(unix)]
pub(crate) fn stop_signal() -> impl Future<Output = ()> {
    use tokio::signal::unix::{SignalKind, signal};
    let signals =
        signal(SignalKind::terminate()).and_then(|first| Ok((first, signal(SignalKind::interrupt())?)));
    async {
        let Ok((mut terminate, mut interrupt)) = signals else { return std::future::pending().await };
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

#[cfg(not(unix))]
pub(crate) async fn stop_signal() {
    let _ = tokio::signal::ctrl_c().await;
}
