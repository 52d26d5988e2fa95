# shellcheck shell=bash

# Runs each function whose name starts with test_ in a shell of its own, and shows the output of those that fail.
run_cases() { # TITLE LOG_FILE [SET_UP]: SET_UP is called before each case, with its name
  local title=$1 log=$2 set_up=${3:-true} name status passed=0 failed=0
  for name in $(compgen -A function test_); do
    "$set_up" "$name"
    # Not the condition of an `if`, where bash would ignore `set -e`.
    set +e
    (set -e; "$name") >"$log" 2>&1
    status=$?
    set -e
    name=${name#test_}
    if ((status == 0)); then
      echo "ok    ${name//_/ }"
      passed=$((passed + 1))
    else
      echo "FAIL  ${name//_/ }"
      sed 's/^/      /' "$log"
      failed=$((failed + 1))
    fi
  done
  echo "$title: $passed passed, $failed failed"
  ((failed == 0))
}
