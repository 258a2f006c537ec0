# Runs scripts in a long-lived shell. It is POSIX, and quicker under bash. shell.py speaks to it.

[ "$BASH_VERSION" ] || pb_setsid=$(command -v setsid)

# Runs the script $2 in a process group of its own. Its output goes to descriptor 3, and its errors come out.
pb_start() {
  if [ "$BASH_VERSION" ]; then
    set -m
    (
      set +m
      printf '~%s%s~%s' "$1" "${BASHPID:-$(exec sh -c 'echo $PPID')}" "$1" >&3
      exec 2>&1 >&3 3>&-
      eval "$2"
    ) <&0 &
    wait $!
  else
    PB_SCRIPT=$2 $pb_setsid sh -c 'printf "~%s%s~%s" "$1" $$ "$1" >&3
      exec 2>&1 >&3 3>&-
      eval "unset PB_SCRIPT; $PB_SCRIPT"' sh "$1"
  fi
}

# Runs the script $2 with the next $3 bytes as its input. Those that it leaves must never be taken for commands.
pb_run() {
  if [ "$3" = 0 ]; then
    errors=$(pb_start "$1" "$2" </dev/null)
  else
    errors=$({ head -c "$3" || kill -KILL $$; } | { (pb_start "$1" "$2"); s=$?; cat >/dev/null; exit $s; })
  fi 3>&1
  printf '~%s%s %.2000s~%s' "$1" $? "$errors" "$1"
}
