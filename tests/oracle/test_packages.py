"""What `make install` and `make dist` give, and the other ways to take dunlin, each tried outside the checkout."""

import os
import re
import shutil
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from package_kit import install, make, node, npm_project, slow
from runners import ROOT, attempt, run

QUESTION, ANSWER = "What is the capital of France?", "The capital of France is Paris.\n"


def needed(file):
    return set(re.findall(r"\(NEEDED\).*\[(.*)\]", run("readelf", "-d", file).stdout))


@pytest.fixture(scope="module")
def installed(build, tmp_path_factory):
    return install(build, tmp_path_factory.mktemp("install") / "mon préfixe")


# ---- The installed tree ----


def test_the_library_exports_its_headers_and_nothing_else(installed):
    library = installed / "lib/libdunlin.so"
    headers = "".join(header.read_text() for header in (installed / "include").iterdir())
    exported = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).stdout.split()
    assert set(exported) == set(re.findall(r"(?m)^DUNLIN_API [^(]*?(dunlin_\w+)\(", headers))
    assert "soname: [libdunlin.so.0]" in run("readelf", "-d", library).stdout


def test_no_library_is_loaded_from_the_current_folder(build):
    for file in ("dunlin", "libdunlin.so"):
        (folders,) = re.findall(r"PATH\).*\[(.*)\]", run("readelf", "-d", build / file).stdout)
        assert all(folder.startswith(("/", "$ORIGIN")) for folder in folders.split(":"))


def test_the_man_page_has_every_option(installed):
    dunlin, page = installed / "bin/dunlin", installed / "share/man/man1/dunlin.1"
    sections = re.findall(r"(?ms)^\.SS dunlin (\w+)(.*?)(?=^\.S)", page.read_text().replace("\\-", "-"))
    assert [command for command, _ in sections] == re.findall(r"(?m)^  (\w+)", run(dunlin, "--help").stdout)
    for command, text in sections:
        options = re.findall(r"(?m)^  (-[-\w]+)", run(dunlin, command, "--help").stdout)
        assert re.findall(r"(?m)^\.B (-[-\w]+)", text) == options[:-1]
    assert not shutil.which("groff") or run("groff", "-man", "-ww", "-z", page).stderr == ""


def complete_in_bash(installed, line):
    script = """source "$0"; read -ra COMP_WORDS <<<"$1"; [[ $1 != *' ' ]] || COMP_WORDS+=('')
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _dunlin dunlin "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        printf '%s\\n' "${COMPREPLY[@]}" """
    return run("bash", "-c", script, installed / "share/bash-completion/completions/dunlin.bash", line).stdout


def unpacked(package):
    folder = ROOT / ".deps" / package
    if not folder.exists():
        run(ROOT / "tools/setup-web.sh", folder, package, f"{package}-common")
    return folder


def complete_in_fish(installed, line):
    fish, script = unpacked("fish"), installed / "share/fish/vendor_completions.d/dunlin.fish"
    code = "set fish_function_path $argv[1]; source $argv[2]; complete -C $argv[3]"
    command = ["-c", code, fish / "usr/share/fish/functions", script, line]
    libraries = f"LD_LIBRARY_PATH={next(fish.glob('usr/lib/*-linux-*'), '')}"
    return re.sub(
        r"\t.*", "", run("env", libraries, f"HOME={installed.parent}", fish / "usr/bin/fish", *command).stdout
    )


def complete_in_zsh(installed, line):
    """zsh completes only on a terminal. What it would offer is written to a file instead."""
    zsh, offers = unpacked("zsh"), installed.parent / "offers"
    offers.write_text("")
    (installed.parent / ".zshrc").write_text(f"""
        module_path=({zsh}/usr/lib/*/zsh/*) fpath=('{installed}/share/zsh/site-functions' {zsh}/usr/share/zsh/functions/**/)
        autoload compinit; compinit -uD
        compadd() {{
          if [[ ${{@[1,(i)(-|--)]}} == *-[OAD]\\ * ]]; then builtin compadd "$@"; return; fi
          local -a found; builtin compadd -A found "$@"; print -rl -- $found >>{offers}; builtin compadd "$@"
        }}
        leave() {{ exit }}; zle -N leave; bindkey '^X' leave; PS1=ready""")
    script = f"""module_path=({zsh}/usr/lib/*/zsh/*); zmodload zsh/zpty; zpty shell {zsh}/bin/zsh -di
        zpty -r shell _ '*ready*'; zpty -wn shell "$0"$'\\t\\C-x'; zpty -r shell >/dev/null; true"""
    run("env", f"ZDOTDIR={installed.parent}", "TERM=xterm", "timeout", 60, zsh / "bin/zsh", "-fc", script, line)
    return offers.read_text().replace("\\ ", " ")


@pytest.mark.parametrize(
    "complete", [complete_in_bash, *(pytest.param(each, marks=slow) for each in (complete_in_fish, complete_in_zsh))]
)
def test_completions(installed, tmp_path, monkeypatch, complete):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my model.gguf").touch()
    for line, offers in {
        "dunlin ch": {"chat", "check"},
        "dunlin run --top-": {"--top-k", "--top-p"},
        "dunlin eval --te": set(),
        "dunlin run --tier ": {"matrix", "subgroup", "baseline"},
        "dunlin run --seed ": set(),
        "dunlin run my": {"my model.gguf"},
        "dunlin run x --draft my": {"my model.gguf"},
    }.items():
        start = line.split(" ")[-1]  # fish also offers what is only similar
        assert {word for word in complete(installed, line).splitlines() if word and word.startswith(start)} == offers


# ---- Other projects ----


def build_with_cmake(folder, way_in, *options):
    shutil.copy(ROOT / "examples/hello.c", folder)
    start = "cmake_minimum_required(VERSION 3.22)\nproject(user C)\n"
    (folder / "CMakeLists.txt").write_text(f"{start}add_executable(hello hello.c)\n{way_in}")
    run("cmake", "-S", folder, "-B", folder / "build", *options)
    run("env", "-u", "MAKEFLAGS", "cmake", "--build", folder / "build", "--parallel", os.cpu_count())
    return folder / "build/hello"


def documented_cmake(word):
    blocks = re.findall(r"(?s)```cmake\n(.*?)```", (ROOT / "docs/c-api.md").read_text())
    return next(block for block in blocks if word in block)


def test_find_package(installed, real_model, tmp_path):
    hello = build_with_cmake(tmp_path, documented_cmake("find_package"), f"-DCMAKE_PREFIX_PATH={installed}")
    assert run(hello, real_model, QUESTION).stdout == ANSWER


def test_pkg_config(installed, real_model, tmp_path):
    (tmp_path / "prefix").symlink_to(installed)  # pkg-config's output cannot carry a space
    flags = run("env", f"PKG_CONFIG_PATH={tmp_path}/prefix/lib/pkgconfig", "pkg-config", "--cflags", "--libs", "dunlin")
    run("cc", ROOT / "examples/hello.c", *flags.stdout.split(), "-o", tmp_path / "a")
    assert run(tmp_path / "a", real_model, QUESTION).stdout == ANSWER


@slow
def test_fetch_content(real_model, tmp_path):
    hello = build_with_cmake(tmp_path, documented_cmake("FetchContent").replace("/path/to/dunlin", ROOT.as_uri()))
    assert run(hello, real_model, QUESTION).stdout == ANSWER


@slow
def test_the_npm_tarball(build, real_model, tmp_path):
    project = npm_project(tmp_path)
    tarball = run("npm", "pack", "--silent", "--pack-destination", tmp_path, ROOT / "js").stdout.strip()
    run("npm", "install", "--offline", "--prefix", project, tmp_path / tarball)
    (project / "ask.js").write_text("""
        import { load } from "dunlin";
        import { create } from "webgpu";
        const engine = await load(process.argv[2], { gpu: create([]) });
        const messages = [{ role: "user", content: process.argv[3] }];
        console.log((await engine.chat.completions.create({ messages, temperature: 0 })).choices[0].message.content);
        await engine.dispose();""")
    assert run(*node(build), project / "ask.js", real_model, QUESTION).stdout == ANSWER


@slow
def test_a_new_clone(tmp_path):
    run("git", "clone", ROOT.as_uri(), tmp_path / "mon clône")
    assert make("run", folder=tmp_path / "mon clône") == ANSWER


# ---- The archive ----


@pytest.fixture(scope="module")
def bare_root(build, tmp_path_factory):
    """A system of a shell and a Vulkan driver, with the archive unpacked as /mes outils: é."""
    if not (build / "dunlin-runtime").exists():
        pytest.skip("a build on the system's libraries bundles none")
    if subprocess.run(["unshare", "--map-root-user", "true"], check=False).returncode:
        pytest.skip("this system allows no user namespaces")
    root = tmp_path_factory.mktemp("root")
    run("tar", "-xf", ROOT / make("dist", f"BUILD={os.path.relpath(build, ROOT)}").strip(), "-C", root)
    next(root.iterdir()).rename(root / "mes outils: é")

    def add(source, name):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / name)

    for file in ["/bin/sh", *re.findall(r"(/\S+) \(0x", run("ldd", "/bin/sh").stdout)]:
        add(file, file[1:])
    # Lavapipe stands in for the GPU's driver. It brings only the libraries that the archive lacks.
    runtime, missing = (build / "dunlin-runtime/lib").resolve(), ["libvulkan_lvp.so"]
    present = {file.name for file in (root / "mes outils: é/lib/dunlin-runtime/lib").iterdir()}
    for name in missing:
        add(runtime / name, f"usr/lib/{name}")
        missing += needed(runtime / name) - present - set(missing)
    add(next(build.glob("dunlin-runtime/dunlin-drivers/lvp_icd*")), "usr/share/vulkan/icd.d/lvp.json")
    return root


def run_within(root, *words, **variables):
    command = ["unshare", "--map-root-user", f"--root={root}", "/mes outils: é/bin/dunlin", *words]
    return attempt(*command, env={"PATH": os.environ["PATH"]} | variables)


def test_the_archive_needs_only_a_driver(bare_root, real_model):
    shutil.copytree(real_model, bare_root / "le modèle")
    words = ["run", "le modèle", "--raw", "-p", "The capital of France is Paris. The capital of Italy is"]
    done = run_within(bare_root, *words, "-n", "1", "--chunk", "1", GALLIVM_PERF="nopt")
    assert done.stdout == " Rome\n", done.stderr


def test_the_archive_is_whole_and_holds_its_licences(bare_root):
    tree = bare_root / "mes outils: é"
    libraries = {file.name: file for file in (tree / "lib/dunlin-runtime/lib").iterdir()}
    assert {"libEGL.so.1", "libX11.so.6", "libXext.so.6"} <= libraries.keys()  # for NVIDIA's driver
    assert set().union(*map(needed, libraries.values())) <= libraries.keys()
    assert ssl.create_default_context(cafile=tree / "lib/dunlin-runtime/certificates.pem").get_ca_certs()

    licences = tree / "share/doc/dunlin/bundled"
    credited = re.findall(r"(?m)^(\S+): \S+ \S+$", (licences / "SOURCES").read_text())
    files = "".join((ROOT / ".deps/sysroot/packages" / package).read_text() for package in credited)
    assert [name for name in libraries if f"/{name}\n" not in files] == []
    texts = "".join((licences / f"{package}.txt").read_text() for package in credited)
    referred = set(re.findall(r"/usr/share/common-licenses/([\w.-]*\w)", texts))
    assert referred and [name for name in referred if not (licences / "common-licenses" / name).exists()] == []


def test_the_archive_trusts_the_certificates_of_another_system(bare_root, tmp_path):
    class Refusal(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(418)

    certificate, key = tmp_path / "ca-bundle.crt", tmp_path / "key"
    subject = ["-subj", "/CN=hub", "-addext", "subjectAltName=IP:127.0.0.1"]
    run("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", *subject, "-keyout", key, "-out", certificate)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with HTTPServer(("127.0.0.1", 0), Refusal) as hub:
        hub.socket = context.wrap_socket(hub.socket, server_side=True)
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        variables = {"HF_ENDPOINT": f"https://127.0.0.1:{hub.server_port}", "HOME": "/home"}
        assert "self-signed" in run_within(bare_root, "pull", "hf:owner/name", **variables).stderr
        (bare_root / "etc/pki/tls/certs").mkdir(parents=True)  # Fedora's place
        shutil.copy(certificate, bare_root / "etc/pki/tls/certs")
        assert "HTTP 418" in run_within(bare_root, "pull", "hf:owner/name", **variables).stderr
        hub.shutdown()
