# git ckpt: a checkpoint before and after each typed line. In ~/.bashrc:
#
#     eval "$(git ckpt init bash)"
#
# PS0 begins an entry, since bash expands it once for every line, `( ... )` included, and it leaves the DEBUG
# trap to others. PROMPT_COMMAND ends it. Lines are kept in arrays, which `set -a` cannot export.

if [[ $- != *i* ]]; then
    :
elif ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] < 404)); then
    echo "warning: git ckpt needs bash 4.4 or later; commands in this shell are not recorded" >&2
else
    declare -ga __ckpt_client=(@CLIENT@)
    declare -ga __ckpt_begun # by command number: "LENGTH-OF-DIRECTORY:DIRECTORY LINE."
    declare -gA __ckpt_state __ckpt_nothing

    # The inner expansion stores what its subshell prints, and the one around it shows none of that.
    # The outermost keeps an exported PS0 inert in a shell that has not loaded this file.
    __ckpt_state[ps0]='${__ckpt_client+${__ckpt_nothing[x${__ckpt_begun[\#]:=`{ __ckpt_begin; } 9>&2 2>/dev/null`}]-}}'
    # "$_" as the last word keeps $_, and `&&` hands on $? without setting off `set -e` or an ERR trap.
    __ckpt_state[prompt]='{ __ckpt_prompt "$_" && : "$_"; } 9>&2 2>/dev/null'

    # The hooks run with stderr shut, to keep them out of `set -x`. The terminal's is descriptor 9.
    __ckpt_call() {
        [[ -x ${__ckpt_client[0]} ]] || return 0
        "${__ckpt_client[@]}" "$2" --session $$ "${@:3}" <<<"$1" 2>&9 9>&-
    }

    # Runs in a subshell.
    __ckpt_begin() {
        local status=$? line=
        set +aeu
        trap - DEBUG ERR RETURN
        trap : INT
        __ckpt_end $status # there is no prompt between the lines of a paste
        __ckpt_read_line
        __ckpt_call "$line" begin
        case $? in
        77 | 130) # refused, or Ctrl-C
            if [[ ${__ckpt_state[listening]} ]]; then
                printf cancel
                builtin kill -URG $$
            else
                builtin kill -INT $$
            fi
            ;;
        *)
            printf '%s' "${#PWD}:$PWD $line."
            [[ ${__ckpt_state[listening]} != always ]] || builtin kill -URG $$
            ;;
        esac
    }

    __ckpt_end() {
        ((${#__ckpt_begun[@]})) && [[ ${__ckpt_begun[-1]} == *:* ]] || return 0
        set -- "$1" "${__ckpt_begun[-1]%%:*}" "${__ckpt_begun[-1]#*:}"
        __ckpt_call "${3:$2+1:-1}" end --status "$1" --dir "${3:0:$2}" || :
    }

    __ckpt_prompt() {
        set -- $?
        __ckpt_end "$1"
        __ckpt_begun=()
        __ckpt_give_back
        if [[ ${__ckpt_state[interrupt]-} ]]; then
            eval "${__ckpt_state[interrupt]}"
            __ckpt_state[interrupt]=
        fi
        __ckpt_attach
        __ckpt_state[next]=${HISTCMD-0}
        printf -v '__ckpt_state[prompted]' '%(%s)T' -1
        __ckpt_is_trapped URG || __ckpt_listen
        return "$1"
    }

    # PS0 can run nothing in the shell itself, except by a signal: bash runs a pending trap before any part of
    # the line. A DEBUG trap would take ours for the user's command, so beside one, giving back waits for the prompt.
    __ckpt_listen() {
        if __ckpt_borrow && ! __ckpt_is_trapped DEBUG; then
            __ckpt_state[listening]=always
        elif __ckpt_is_trapped INT; then
            __ckpt_state[listening]=to-cancel
        else
            return 0
        fi
        trap '{ __ckpt_before_line "$_"; } 2>/dev/null' URG
    }

    __ckpt_before_line() {
        __ckpt_give_back
        [[ ${__ckpt_begun[*]: -1} == cancel ]] || return 0
        __ckpt_state[interrupt]=$(trap -p INT) # the user's trap, until the next prompt
        trap - INT
        : "$1"
        [[ $(builtin kill -INT $$) ]]
    }

    # Sets `line` to what was typed, unless that is unknown. It spoils the history, so only a subshell may call it.
    __ckpt_read_line() {
        [[ -o history ]] || return
        local newest stamp
        newest=$(HISTTIMEFORMAT='%s ' builtin history 1)
        newest=${newest#*[0-9][ *] }
        stamp=${newest%% *}
        # Without cmdhist, the newest entry may be the mere tail of a command.
        shopt -q cmdhist || ((HISTCMD <= __ckpt_state[next] + 1)) || return
        # If all that history drops is repeats, its newest entry is right in any case.
        if [[ ! $HISTIGNORE && $HISTCONTROL != *ignore[sb]* ]] || __ckpt_has_grown "$stamp" || __ckpt_was_added; then
            line=${newest#* }
        fi
    }

    # A later prompt hook may have read in another terminal's lines, and those are not what was typed.
    __ckpt_has_grown() {
        ((HISTCMD > __ckpt_state[next])) || return
        [[ ${PROMPT_COMMAND[*]} == *"${__ckpt_state[prompt]}" ]] || (($1 > __ckpt_state[prompted] + 1))
    }

    # `history -s` takes the place of a one-line command that is in the history, and else adds an entry.
    __ckpt_was_added() {
        HISTCONTROL='' HISTIGNORE='' HISTFILE=''
        set -o history
        set -- "$HISTCMD"
        builtin history -s probe
        ((HISTCMD == $1))
    }

    # History is the only place where bash shows the line, and one that it drops as a repeat looks just like one
    # that it drops as private. So while the prompt waits, history is made to take repeats; __ckpt_give_back
    # then deletes the extra entry.
    __ckpt_borrow() {
        [[ -o history ]] || return
        if [[ ${HISTSIZE-} == 0 ]]; then
            __ckpt_is_writable HISTSIZE || return
            __ckpt_state[borrowed]=size HISTSIZE=1
        else
            [[ ${HISTCONTROL-} == *ignore[db]* && (${HISTIGNORE-} || $HISTCONTROL == *ignore[sb]*) ]] || return
            __ckpt_is_writable HISTCONTROL || return
            set -- "$HISTCONTROL" "${HISTCONTROL//ignoreboth/ignorespace}"
            __ckpt_state[borrowed]=repeats HISTCONTROL=${2//ignoredups/}
            # Bash does not act on this kind of assignment, so the user's own value stays on show.
            # Where it does, a repeat is merely unknown.
            local -n __ckpt_control=HISTCONTROL
            printf -v __ckpt_control '%s' "$1"
        fi
    }

    __ckpt_give_back() {
        [[ ! ${__ckpt_state[listening]-} ]] || trap - URG
        case ${__ckpt_state[borrowed]-} in
        size) [[ ${HISTSIZE-} != 1 ]] || HISTSIZE=0 ;;
        repeats)
            if __ckpt_is_repeat; then builtin history -d "${__ckpt_state[next]}"; fi
            if [[ ${HISTCONTROL-} ]] && __ckpt_is_writable HISTCONTROL; then HISTCONTROL=$HISTCONTROL; fi
            ;;
        esac
        __ckpt_state[listening]='' __ckpt_state[borrowed]=''
    }

    # Whether one entry was added since the prompt, and it is the same single line as the one before.
    __ckpt_is_repeat() {
        set -- "$(HISTTIMEFORMAT='' builtin history 2)"
        [[ $1 == *$'\n'* ]] || return
        set -- "${1%%$'\n'*}" "${1#*$'\n'}"
        set -- "${1#*[0-9][ *] }" "${2#"${2%%[0-9]*}"}"
        [[ $2 == "${__ckpt_state[next]}  $1" ]]
    }

    __ckpt_is_writable() { [[ ${!1@a} != *r* ]]; }

    # Printing a trap fails when it has nowhere to go, which answers the question without a fork.
    __ckpt_is_trapped() { ! trap -p "$1" 1</dev/null 2>&1; }

    __ckpt_has_preexec() { [[ ${bash_preexec_imported-}${__bp_imported-} ]]; }

    # Puts both hooks in place. Each prompt does so again, since other tools rewrite these variables.
    __ckpt_attach() {
        set -- "${__ckpt_state[ps0]}" "${__ckpt_state[prompt]}"
        if shopt -q promptvars; then
            # Last, and in backquotes: bash 5.2 garbles a trap that is pending while it parses a `$(...)`.
            [[ ${PS0=} == *"$1" ]] || PS0=${PS0/"$1"/}$1
        elif [[ ! ${__ckpt_state[warned]-} ]]; then
            [[ ! ${PS0-} ]] || PS0=${PS0/"$1"/}
            __ckpt_state[warned]=yes
            echo "warning: git ckpt needs 'shopt -s promptvars'; commands in this shell are not recorded" >&9
        fi
        if __ckpt_has_preexec; then
            __ckpt_leave_element
            [[ ${precmd_functions[*]-} == *__ckpt_precmd* ]] || precmd_functions+=(__ckpt_precmd)
        elif ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] < 501)) || __ckpt_is_trapped DEBUG; then
            # Go first: a DEBUG trap takes whatever follows its own prompt hook for the user's command.
            __ckpt_leave_element
            [[ ${PROMPT_COMMAND-} == *"$2"* || ${__ckpt_state[first]-}${FUNCNAME[1]-} == yes__ckpt_prompt ]] ||
                PROMPT_COMMAND=$2${PROMPT_COMMAND:+$'\n'$PROMPT_COMMAND}
            __ckpt_state[first]=yes
        elif [[ ${PROMPT_COMMAND[*]-} != *"$2"* && ${FUNCNAME[1]-} != __ckpt_prompt ]]; then
            # An element of its own leaves $? and PIPESTATUS to the others, and outlives `PROMPT_COMMAND=...`.
            PROMPT_COMMAND[0]=${PROMPT_COMMAND-}
            PROMPT_COMMAND+=("$2")
            __ckpt_state[first]=
        fi
    }

    __ckpt_leave_element() {
        set -- "${!PROMPT_COMMAND[@]}"
        while (($#)); do
            [[ $1 == 0 || ${PROMPT_COMMAND[$1]} != "${__ckpt_state[prompt]}" ]] || unset "PROMPT_COMMAND[$1]"
            shift
        done
    }

    __ckpt_precmd() { __ckpt_prompt 9>&2 2>/dev/null || :; }

    # A function sees the DEBUG trap only if it and its callers are marked so.
    declare -ft __ckpt_prompt __ckpt_listen __ckpt_attach __ckpt_is_trapped
    __ckpt_attach 9>&2
fi
