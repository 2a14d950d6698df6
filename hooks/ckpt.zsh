# git ckpt: a checkpoint before and after each typed line. In ~/.zshrc:
#
#     eval "$(git ckpt init zsh)"

if [[ -o interactive ]]; then
    typeset -ga __ckpt_client __ckpt_begun # the directory and the line; an array is never exported
    __ckpt_client=(@CLIENT@)

    # A pipe, because a here-string would put the line in a temporary file.
    __ckpt_call() {
        [[ -x $__ckpt_client[1] ]] || return 0
        builtin print -r -- "$1" | "${__ckpt_client[@]}" $2 --session $$ "${@[3,-1]}"
    }

    __ckpt_begin() {
        { builtin emulate -L zsh -o no_xtrace; } 2>/dev/null
        # The first argument is empty when history is not active. The third is the line as zsh parsed it.
        builtin set -- "${1:-$3}"
        __ckpt_call "$1" begin && builtin set -- "$1" 0 || builtin set -- "$1" $?
        if (($2 == 77 || $2 == 130)); then
            # Refused, or Ctrl-C. An interrupt drops the whole line; the user's own trap is back on return.
            builtin trap - INT
            builtin kill -INT $$
        else
            __ckpt_begun=("$PWD" "$1")
        fi
    }

    __ckpt_end() {
        { builtin set -- $?; builtin emulate -L zsh -o no_xtrace; } 2>/dev/null
        (($#__ckpt_begun)) || return 0
        builtin set -- $1 "${__ckpt_begun[@]}"
        __ckpt_begun=()
        __ckpt_call "$3" end --status $1 --dir "$2" || return 0
    }

    () {
        builtin emulate -L zsh
        builtin autoload -Uz add-zsh-hook
        add-zsh-hook preexec __ckpt_begin
        add-zsh-hook precmd __ckpt_end
    }
fi
