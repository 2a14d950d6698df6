# Completion of `git ckpt` in bash. git's own completion calls _git_ckpt.
#   eval "$(git ckpt completion bash)"

_git_ckpt() {
    local at=0 word places=()
    while [[ $at -lt $COMP_CWORD && ${COMP_WORDS[at]} != ckpt && ${COMP_WORDS[at]} != *git-ckpt ]]; do
        [[ ${COMP_WORDS[at]} != -C ]] || places+=(-C "${COMP_WORDS[at + 1]/#\~/$HOME}")
        at=$((at + 1))
    done
    [[ $at -lt $COMP_CWORD ]] || at=1 # an alias
    COMPREPLY=()
    while IFS=$'\t' read -r word _; do
        # With no answer, bash falls back on file names.
        [[ $word == :files ]] && return
        printf -v word %q "$word"
        COMPREPLY+=("$word ")
    done < <(command git "${places[@]}" ckpt completion -- "${COMP_WORDS[@]:at+1:COMP_CWORD-at}" 2>/dev/null)
}

complete -o nospace -o default -F _git_ckpt git-ckpt
