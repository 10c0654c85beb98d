//! A Redis server in a container, with its folder mounted at the same path as on the host.

use std::process::Command;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::{env, fs};

use nix::unistd::{getegid, geteuid};
use testcontainers::bollard::models::PortBinding;
use testcontainers::core::{IntoContainerPort, Mount};
use testcontainers::runners::SyncRunner;
use testcontainers::{ContainerRequest, GenericImage, ImageExt};

use super::config::Site;
use crate::cleanup::Cleanup;
use crate::process::run;
use crate::startup::{Failure, await_line};

const DEFAULT_IMAGE: &str = "redis:7";

#[derive(Debug)]
pub(super) struct Container {
    name: String,
    /// testcontainers blocks on its own runtime to start and to drop a container, which would
    /// panic inside the test's. So a thread owns the container until this sender is dropped.
    owner: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
    _remove: Cleanup,
}

impl Container {
    pub(super) fn start(
        args: Vec<String>,
        site: &Site,
        ready: &str,
        bridged: bool,
    ) -> Result<Self, Failure> {
        let _ = fs::remove_file(site.log());
        let name = format!("leasehold-test-{:016x}", fastrand::u64(..));
        // If this process died, the engine may still be creating the container.
        let script = r#"docker rm -fv "$1"; [ "$dropped" ] || { sleep 5; docker rm -fv "$1"; }"#;
        let remove = Cleanup::new(script, &[&name]);

        let request = request(site, bridged).with_container_name(&name).with_cmd(args);
        let (report, started) = mpsc::channel();
        let (keep, released) = mpsc::channel();
        let thread = thread::spawn(move || {
            let container = request.start();
            let _ = report.send(container.as_ref().map(drop).map_err(ToString::to_string));
            let _ = released.recv();
        });
        let container = Self { name, owner: Some((keep, thread)), _remove: remove };
        started.recv().expect("testcontainers panicked").map_err(Failure)?;

        let is_alive = || container.docker(&["inspect", "-f", "{{.State.Running}}"]) == "true";
        await_line(&site.log(), ready, is_alive).map_err(|Failure(log)| {
            // A bad setting is reported before the log is opened.
            let early = Command::new("docker").args(["logs", &container.name]).output();
            let early = early.map(|output| output.stderr).unwrap_or_default();
            Failure(log + &String::from_utf8_lossy(&early))
        })?;
        Ok(container)
    }

    /// Runs `docker ARGS NAME`.
    pub(super) fn docker(&self, args: &[&str]) -> String {
        run(Command::new("docker").args(args).arg(&self.name))
    }

    pub(super) fn pid(&self) -> u32 {
        self.docker(&["inspect", "-f", "{{.State.Pid}}"]).parse().expect("a process id")
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        if let Some((keep, thread)) = self.owner.take() {
            drop(keep);
            let _ = thread.join();
        }
    }
}

fn request(site: &Site, bridged: bool) -> ContainerRequest<GenericImage> {
    let image = env::var("LEASEHOLD_TEST_REDIS_IMAGE").unwrap_or_else(|_| DEFAULT_IMAGE.into());
    // The colon of a registry's port has a slash after it.
    let tagged = image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    let (name, tag) = tagged.unwrap_or((&image, "latest"));
    let published = if bridged { vec![site.port.number, site.admin_port()] } else { Vec::new() };
    let dir = site.dir.path().display().to_string();

    published
        .iter()
        .fold(GenericImage::new(name, tag), |image, port| image.with_exposed_port(port.tcp()))
        .with_network(if bridged { "bridge" } else { "host" })
        .with_user(format!("{}:{}", geteuid(), getegid()))
        .with_mount(Mount::bind_mount(&dir, &dir))
        // `with_mapped_port` would publish on every address of the host.
        .with_host_config_modifier(move |host| {
            let binding = |port: &u16| {
                let host_ip = Some("127.0.0.1".into());
                let binding = PortBinding { host_ip, host_port: Some(port.to_string()) };
                (format!("{port}/tcp"), Some(vec![binding]))
            };
            host.publish_all_ports = Some(false);
            host.port_bindings = Some(published.iter().map(binding).collect());
        })
}
