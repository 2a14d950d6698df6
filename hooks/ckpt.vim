" Written by 'git ckpt install'. 'git ckpt uninstall vim' or 'git ckpt uninstall nvim' removes it.
"
" Tells git ckpt of each save, so that undoing a command that ran meanwhile keeps it. Vim 8 and Neovim both load this.
" It does nothing for a file outside an enabled repository, or once git ckpt is gone.

if !exists('g:loaded_git_ckpt') && (has('nvim') || has('job'))
  let g:loaded_git_ckpt = 1

  let s:client = @CLIENT@
  let s:most_hashed = 1024 * 1024

  " json_encode() would refuse or spoil a name that is not UTF-8.
  function! s:Quoted(text) abort
    let Escaped = {found -> printf('\u%04x', char2nr(found[0]))}
    return '"' . substitute(escape(a:text, '"\'), '[\x01-\x1f]', Escaped, 'g') . '"'
  endfunction

  " Empty for a large file, and for one with a NUL, which readfile() turns into a newline.
  function! s:Hash(path) abort
    let size = getfsize(a:path)
    if size < 0 || size > s:most_hashed || !exists('*sha256')
      return ''
    endif
    let lines = readfile(a:path, 'b')
    return stridx(join(lines, ''), "\n") >= 0 ? '' : sha256(join(lines, "\n"))
  endfunction

  function! s:Announce(path) abort
    if a:path[0] !=# '/' || !filereadable(a:path) || !executable(s:client[0])
      return
    endif
    let message = printf('{"editor": "%s", "event": "saved", "path": %s', has('nvim') ? 'nvim' : 'vim', s:Quoted(a:path))
    let hash = s:Hash(a:path)
    let message .= empty(hash) ? '}' : printf(', "sha256": "%s"}', hash)

    " The job must outlive the editor, or :wq would never be heard of.
    let command = s:client + ['editor']
    if has('nvim')
      let job = jobstart(command, {'detach': 1})
      call chansend(job, message)
      call chanclose(job, 'stdin')
    else
      let job = job_start(command, {'stoponexit': '', 'out_io': 'null', 'err_io': 'null'})
      call ch_sendraw(job, message)
      call ch_close_in(job)
    endif
  endfunction

  augroup git_ckpt
    autocmd!
    autocmd BufWritePost,FileWritePost,FileAppendPost * silent! call s:Announce(expand('<afile>:p', 1))
  augroup END
endif
