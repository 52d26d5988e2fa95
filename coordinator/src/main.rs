fn main() -> std::process::ExitCode {
    readiness_coordinator::main()
}
