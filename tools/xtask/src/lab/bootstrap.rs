//! Builds the image. It needs no root and installs nothing: packages are downloaded with a private
//! apt state, and unpacked without running their scripts.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use super::{Image, read};

const PACKAGES: &str = include_str!("../../lab/packages");
const INIT: &str = include_str!("../../lab/init");
/// Everything that shapes the image. A change to any of it builds a new one.
pub const RECIPE: [&str; 3] = [PACKAGES, INIT, include_str!("bootstrap.rs")];

const SUITE: &str = "trixie";
/// These come from backports, whose QEMU has `vfio-user-pci`.
const BACKPORTED: &str = "src:qemu src:seabios src:linux src:linux-signed-amd64";
const KEYRINGS: &str = "/usr/share/keyrings";
/// The modules with which the initramfs reaches the root.
const BOOT_MODULES: [&str; 4] = ["virtio_pci", "9pnet_virtio", "9p", "overlay"];

pub fn build(image: &Image) -> Result<()> {
    ensure!(cfg!(target_arch = "x86_64"), "the lab runs only on x86-64");
    let sh = Shell::new()?;
    sh.remove_path(&image.folder)?;
    let scratch = sh.create_dir(image.folder.join("scratch"))?;
    sh.change_dir(&scratch);

    println!("lab: downloading Debian {SUITE} into {}", image.folder.display());
    configure_apt(&sh)?;
    let version = download(&sh)?;
    println!("lab: unpacking, with Linux {version}");
    unpack(&sh, image)?;
    configure(&sh, image, &version)?;
    let initrd = pack_initrd(&sh, image, &version)?;
    fs::rename(initrd, image.initrd())?;
    Ok(sh.remove_path(scratch)?)
}

/// The host's Debian mirror. Labels are known only after an `apt-get update`. Without one, the
/// first source that looks like Debian is taken.
fn mirror(sh: &Shell) -> Result<String> {
    let format = "$(REPO_URI) $(RELEASE)";
    for filter in ["Label: Debian", "--no-release-info"] {
        let sources = cmd!(sh, "apt-get indextargets --format {format} {filter} 'Component: main'");
        let sources =
            sources.read().context("the lab needs a Debian host, or a Debian container")?;
        let debian =
            sources.lines().filter_map(|line| line.split_once(' ')).find(|(uri, suite)| {
                let stable = suite.trim_start_matches("old") == "stable";
                !uri.starts_with("cdrom") && (stable || ["bookworm", SUITE].contains(suite))
            });
        if let Some((uri, _)) = debian {
            return Ok(uri.to_owned());
        }
    }
    anyhow::bail!("the host's apt sources name no Debian mirror; use Debian 12 or 13")
}

/// Keeps the host's proxy and credentials, and none of its state, pins or hooks.
fn configure_apt(sh: &Shell) -> Result<()> {
    let mirror = mirror(sh)?;
    let key = format!("{KEYRINGS}/debian-archive-{SUITE}-stable.gpg");
    ensure!(sh.path_exists(&key), "there is no {key}; upgrade the package debian-archive-keyring");
    let options =
        format!("arch=amd64 target=Packages signed-by={KEYRINGS}/debian-archive-keyring.gpg");
    let source = |suite: &str| format!("deb [{options}] {mirror} {suite} main\n");
    sh.write_file("sources.list", source(SUITE) + &source(&format!("{SUITE}-backports")))?;
    let pin =
        format!("Package: {BACKPORTED}\nPin: release n={SUITE}-backports\nPin-Priority: 990\n");
    sh.write_file("preferences", pin)?;
    sh.write_file("status", "")?;
    for folder in ["lists/partial", "archives/partial", "empty"] {
        sh.create_dir(folder)?;
    }
    let (here, user) = (sh.current_dir(), cmd!(sh, "id -un").read()?);
    let here = here.display();
    let settings = format!(
        r#"#clear APT::Update;
#clear APT::Default-Release;
#clear DPkg;
Dir::State "{here}"; Dir::State::status "{here}/status"; Dir::State::lists "{here}/lists";
Dir::Cache "{here}"; Dir::Cache::archives "{here}/archives"; Dir::Cache::pkgcache "pkgcache.bin";
Dir::Etc::sourcelist "{here}/sources.list"; Dir::Etc::sourceparts "{here}/empty";
Dir::Etc::preferences "{here}/preferences"; Dir::Etc::preferencesparts "{here}/empty";
APT::Install-Recommends "false"; APT::Sandbox::User "{user}"; Acquire::Retries "3";
"#
    );
    Ok(sh.write_file("apt.conf", settings)?)
}

fn headers_package(version: &str) -> String {
    format!("linux-headers-{}-common", version.trim_end_matches("-amd64"))
}

/// Fills `archives`, and returns the kernel's version.
fn download(sh: &Shell) -> Result<String> {
    let settings = sh.current_dir().join("apt.conf");
    let apt_get = || cmd!(sh, "apt-get -c {settings} -qq -y").quiet();
    let dependencies = |package: &str| -> Result<Vec<String>> {
        let tree = cmd!(sh, "apt-cache -c {settings} depends --important {package}");
        let tree = tree.env("LC_ALL", "C").read()?;
        Ok(tree
            .lines()
            .filter_map(|line| Some(line.trim().strip_prefix("Depends: ")?.to_owned()))
            .collect())
    };
    apt_get().args(["update", "--error-on=any"]).run()?;
    let packages =
        PACKAGES.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace);
    apt_get().args(["install", "--download-only"]).args(packages).run()?;

    let version = dependencies("linux-image-amd64")?
        .iter()
        .find_map(|package| Some(package.strip_prefix("linux-image-")?.to_owned()))
        .context("linux-image-amd64 names no kernel")?;
    // These come without their dependencies: an initramfs generator, a compiler, more headers.
    let kernel = format!("linux-image-{version}");
    let mut bare = dependencies(&kernel)?;
    bare.retain(|package| package.ends_with(&version));
    bare.extend([
        kernel,
        format!("linux-headers-{version}"),
        headers_package(&version),
        "libibverbs-dev".into(),
        "librdmacm-dev".into(),
    ]);
    let _archives = sh.push_dir("archives");
    apt_get().arg("download").args(bare).run()?;
    Ok(version)
}

fn unpack(sh: &Shell, image: &Image) -> Result<()> {
    let root = image.root();
    for folder in ["bin", "sbin", "lib", "lib64"] {
        sh.create_dir(root.join("usr").join(folder))?;
        symlink(Path::new("usr").join(folder), root.join(folder))?;
    }
    let mut versions = String::new();
    for package in sh.read_dir("archives")? {
        if package.extension().is_none_or(|extension| extension != "deb") {
            continue;
        }
        versions += &read(Command::new("dpkg-deb").arg("--show").arg(&package))?;
        let mut dpkg = Command::new("dpkg-deb")
            .arg("--fsys-tarfile")
            .arg(&package)
            .stdout(Stdio::piped())
            .spawn()?;
        let mut tar = Command::new("tar");
        tar.arg("-xC").arg(&root).stdin(dpkg.stdout.take().context("dpkg-deb has no output")?);
        tar.args(["--keep-directory-symlink", "--no-same-owner", "--no-same-permissions"]);
        read(tar.args(
            ["man", "locale", "info", "doc"].map(|it| format!("--exclude=./usr/share/{it}")),
        ))?;
        ensure!(dpkg.wait()?.success(), "cannot unpack {}", package.display());
    }
    Ok(sh.write_file(image.folder.join("versions"), versions)?)
}

/// Does what the packages' own scripts would have done.
fn configure(sh: &Shell, image: &Image, version: &str) -> Result<()> {
    let root = image.root();
    let kernels =
        [format!("root/usr/lib/modules/{version}/vmlinuz"), format!("root/boot/vmlinuz-{version}")];
    let kernel = kernels.iter().find(|path| image.folder.join(path).exists());
    symlink(kernel.context("the kernel's package has no vmlinuz")?, image.kernel())?;
    symlink(format!("root/usr/src/{}", headers_package(version)), image.headers())?;
    symlink(format!("root/usr/src/linux-headers-{version}"), image.generated_headers())?;

    let _root = sh.push_dir(&root);
    sh.copy_file("usr/share/base-passwd/passwd.master", "etc/passwd")?;
    sh.copy_file("usr/share/base-passwd/group.master", "etc/group")?;
    sh.write_file("etc/hosts", "127.0.0.1 localhost guest\n")?;
    cmd!(sh, "ln -s mawk usr/bin/awk").quiet().run()?;
    cmd!(sh, "ln -sfn ../run var/run").quiet().run()?;
    read(image.command("usr/sbin/depmod").arg("-b").arg(&root).arg(version))?;
    // Python is slow to compile its library in a guest.
    let mut python = image.command("usr/bin/python3");
    python.args(["-I", "-m", "compileall", "-q", "-p", "/", "-s"]).arg(&root);
    let libraries = sh.read_dir("usr/lib")?.into_iter();
    let is_python = |path: &PathBuf| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python3"))
    };
    read(python.args(libraries.filter(is_python))).map(drop)
}

/// Packs busybox, `init`, and the boot modules numbered in load order.
fn pack_initrd(sh: &Shell, image: &Image, version: &str) -> Result<PathBuf> {
    let (root, scratch) = (image.root(), sh.current_dir());
    let busybox = root.join("usr/bin/busybox");
    let _initrd = sh.push_dir(sh.create_dir("initrd")?);
    sh.copy_file(&busybox, sh.create_dir("bin")?)?;
    sh.write_file("init", INIT)?;
    cmd!(sh, "chmod +x init").quiet().run()?;

    let mut modprobe = image.command("usr/sbin/modprobe");
    modprobe.arg("-C").arg(scratch.join("empty")).arg("-d").arg(&root).args(["-S", version]);
    let plan = read(modprobe.args(["-a", "--show-depends"]).args(BOOT_MODULES))?;
    let mut modules = Vec::new();
    for module in plan.lines().filter_map(|line| line.strip_prefix("insmod ")).map(str::trim) {
        if !modules.contains(&module) {
            modules.push(module);
            let object = cmd!(sh, "{busybox} xzcat {module}").output()?.stdout;
            sh.write_file(format!("modules/{:02}.ko", modules.len()), object)?;
        }
    }
    let files = cmd!(sh, "find .").read()?;
    let archive = cmd!(sh, "{busybox} cpio -o -H newc -R 0:0").stdin(files).output()?.stdout;
    let initrd = scratch.join("initrd.cpio");
    fs::write(&initrd, archive)?;
    Ok(initrd)
}
