# shellcheck shell=bash
# Bash completion for pbsmem. Commands and options come from --help, so they are never stale.

_pbsmem() {
  local word=${COMP_WORDS[COMP_CWORD]} help choices
  if ((COMP_CWORD == 1)); then
    choices="--help --version $("$1" --help 2>/dev/null | sed -n 's/^  \([a-z]*\) .*/\1/p')"
  else
    help=$("$1" "${COMP_WORDS[1]}" --help 2>/dev/null | grep -E '^ +-')
    if [[ $word == -* ]]; then
      choices=$(grep -oE -- '--[a-z][a-z-]*' <<<"$help")
    elif [[ $3 == -* ]]; then
      # A value that the help gives as "one, two or three". Anything else is a file name.
      choices=$(grep -F -- " $3 " <<<"$help" | sed 's/ ([^)]*)//g' |
        grep -oE '  [a-z]+(, [a-z]+)+ or [a-z]+$' | sed 's/,//g; s/ or / /')
    fi
  fi
  mapfile -t COMPREPLY < <(compgen -W "${choices-}" -- "$word")
}

complete -o default -F _pbsmem pbsmem
